"""Runs a list of albumentations transforms on one training sample."""

import random
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import albumentations as A
import numpy as np
from albumentations.core.bbox_utils import BboxProcessor

from detector.data.augment.base import COLUMNS, Context, Sample, SampleTransform, clipped
from detector.data.augment.colour import Colour
from detector.data.augment.crops import IoUConstrainedCrop
from detector.data.augment.placing import Mosaic, Place, place
from detector.errors import UserError

type Transform = A.BasicTransform | A.BaseCompose


class Pipeline:
    """The augmentation of training: transforms applied in order, and then a resize to the network's input.

    It stands in for `A.Compose`, which validates the boxes and copies the image after every transform. That takes
    longer than most transforms do.

    Args:
        transforms: Any albumentations transforms, groups such as `A.OneOf` and `A.Compose` included. The
            `bbox_params` of an `A.Compose` are not used: a box that is mostly cut off becomes an ignored region.
    """

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = [_for_training(transform) for transform in transforms if transform.p > 0]

    @property
    def mirrors(self) -> bool:
        """Whether pictures are flipped left to right, which shows that this does not change their classes."""
        return any(isinstance(transform, A.HorizontalFlip) for transform in self.transforms)

    def __call__(self, sample: Sample, context: Context, rng: np.random.Generator) -> Sample:
        """Return the augmented sample at the size in `context`. All randomness comes from `rng`."""
        py_random = random.Random(rng.bit_generator.random_raw())
        for transform in self.transforms:
            transform.set_random_state(rng, py_random)
            try:
                sample = _applied(transform, sample, context)
            except UserError:
                raise
            except Exception as error:  # transforms have no common error class
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                name = type(transform).__name__
                raise UserError(f"The augmentation {name} failed: {cause}. Check its arguments.") from error
        if sample.image.shape[:2] != (context.height, context.width):
            return place(sample, context, py_random)
        return sample


def default_pipelines() -> tuple[Pipeline, Pipeline]:
    """Return the augmentation of conf/augment/default.yaml: in full, and without its heavy transforms."""
    crop = IoUConstrainedCrop(p=0.5)
    mosaic = Mosaic(zoom=(0.56, 1.4), p=0.6)
    placing = Place(zoom=(0.8, 1.25), shift=0.05)
    flip = A.HorizontalFlip(p=0.5)
    colour = Colour()
    return Pipeline([crop, mosaic, placing, flip, colour]), Pipeline([placing, colour])


def _applied(transform: Transform, sample: Sample, context: Context) -> Sample:
    if isinstance(transform, SampleTransform):
        return transform.transform(sample, context) if transform.should_apply() else sample
    result = transform(image=sample.image, bboxes=sample.boxes, context=context)
    image = result["image"]
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise UserError(
            f"The augmentation {type(transform).__name__} must return an RGB array of uint8. "
            "Leave out Normalize and ToTensorV2: the network normalises its own input."
        )
    if result["bboxes"] is sample.boxes:
        return sample._replace(image=image)
    return Sample(image, clipped(result["bboxes"].reshape(-1, COLUMNS)))


class _BoxClipper(BboxProcessor):
    """Clips the boxes between the transforms of a group, and records how much of each object was cut off."""

    def filter(self, data: np.ndarray, shape: Any) -> np.ndarray:
        return clipped(data.reshape(-1, COLUMNS))


def _for_training(transform: Transform) -> Transform:
    """Return a group of transforms as a copy that takes the boxes of a `Sample`, and any other as it is."""
    if not isinstance(transform, A.BaseCompose):
        return transform
    group = deepcopy(transform)
    group.transforms = [_for_training(member) for member in group.transforms]
    group.processors.clear()
    group.check_each_transform = (_BoxClipper(A.BboxParams("albumentations")),)
    if isinstance(group, A.Compose):
        group.strict = False  # a strict one would refuse the `context` argument
    return group
