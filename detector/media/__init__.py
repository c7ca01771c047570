"""Decoding, resizing, drawing on and encoding pictures and videos."""
