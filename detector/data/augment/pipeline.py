"""Runs the chosen transforms on one sample."""

import random
from collections.abc import Sequence

import albumentations as A
import numpy as np

from detector.data.augment.base import Context, Sample, clipped
from detector.data.augment.placing import place


class Pipeline:
    def __init__(self, transforms: Sequence[A.BasicTransform]) -> None:
        # No `bbox_params`: its checks cost more than most transforms do, and `clipped` does their work once.
        self.compose = A.Compose([t for t in transforms if t.p > 0], is_check_shapes=False)

    def __call__(self, sample: Sample, context: Context, rng: np.random.Generator) -> Sample:
        """The augmented sample at this step's size. It depends on `rng` alone, never on what ran before."""
        py_random = random.Random(int(rng.integers(2**63)))
        self.compose.set_random_state(rng, py_random)
        result = self.compose(image=sample.image, bboxes=sample.boxes, context=context)
        sample = Sample(result["image"], clipped(result["bboxes"].reshape(-1, sample.boxes.shape[1])))
        if sample.image.shape[:2] != (context.height, context.width):
            return place(sample, context, py_random)
        return sample
