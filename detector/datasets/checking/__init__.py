"""Comparing parsed labels with their images, in the same way for every format."""
