"""The augmentation of training, as albumentations transforms. conf/augment/ chooses among them."""
