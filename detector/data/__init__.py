"""Turns a data set's records into training batches: the image cache, the sampler and the augmentation."""
