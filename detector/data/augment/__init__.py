"""Augmentation: albumentations transforms, chosen in conf/augment/."""
