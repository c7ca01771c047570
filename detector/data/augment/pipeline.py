"""Runs the chosen transforms on one sample."""

import random
from collections.abc import Sequence

import albumentations as A
import cv2
import numpy as np

from detector.data.augment.base import Context, Sample, SampleTransform, clipped
from detector.data.augment.placing import place
from detector.errors import UserError


class Pipeline:
    """Albumentations' `Compose` would check boxes and copy every crop, which costs more than most transforms do."""

    def __init__(self, transforms: Sequence[A.BasicTransform]) -> None:
        self.transforms = [transform for transform in transforms if transform.p > 0]

    def __call__(self, sample: Sample, context: Context, rng: np.random.Generator) -> Sample:
        """The augmented sample at this step's size. It depends on `rng` alone, never on what ran before."""
        py_random = random.Random(rng.bit_generator.random_raw())
        for transform in self.transforms:
            transform.set_random_state(rng, py_random)
            try:
                sample = _applied(transform, sample, context)
            except (ArithmeticError, LookupError, TypeError, ValueError, cv2.error) as error:
                name, cause = type(transform).__name__, str(error).strip().partition("\n")[0]
                raise UserError(f"The augmentation {name} failed: {cause}\nCheck its augment.* keys.") from error
        if sample.image.shape[:2] != (context.height, context.width):
            return place(sample, context, py_random)
        return sample


def _applied(transform: A.BasicTransform, sample: Sample, context: Context) -> Sample:
    if isinstance(transform, SampleTransform):
        return transform.transform(sample, context) if transform.should_apply() else sample
    result = transform(image=sample.image, bboxes=sample.boxes, context=context)
    if result["bboxes"] is sample.boxes:
        return sample._replace(image=result["image"])
    return Sample(result["image"], clipped(result["bboxes"].reshape(-1, sample.boxes.shape[1])))
