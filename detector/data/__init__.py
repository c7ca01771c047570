"""Turning `Records` into training batches: the image cache, the sampler and augmentation."""
