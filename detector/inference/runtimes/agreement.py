"""Comparing a converted model with its source."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from detector.errors import UserError
from detector.inference.runtimes.base import Runtime
from detector.media.resizing import resize

EVERY_PRIOR = -1.0  # a `conf` that every score passes


@dataclass(frozen=True)
class Difference:
    """The largest difference between two models' outputs, over every prior and class."""

    score: float
    box: float  # of a corner, as a fraction of the box's longer side

    def __str__(self) -> str:
        return f"scores differ by at most {self.score:.1e}, and corners by {self.box:.1e} of a box's size"


FP32_TOLERANCE = Difference(score=2e-3, box=5e-3)
FP16_TOLERANCE = Difference(score=5e-2, box=5e-2)


def pattern(height: int, width: int, count: int = 1) -> np.ndarray:
    """Return [count, height, width, 3] uint8 blobs, always the same. They excite a network about as a photo does."""
    coarse = np.random.default_rng(0).integers(256, size=(count, height // 16, width // 16, 3), dtype=np.uint8)
    return np.stack([resize(image, width, height) for image in coarse])


def require_same(
    source: Runtime, converted: Runtime, batches: Iterable[np.ndarray], tolerance: Difference = FP32_TOLERANCE
) -> Difference:
    """Run both models on each [B, H, W, 3] uint8 batch, and return the largest difference.

    Raises:
        UserError: if that difference is beyond `tolerance`, or is not a number.
    """
    scores, boxes = [], []
    for batch in batches:
        for ours, theirs in zip(source(batch, EVERY_PRIOR), converted(batch, EVERY_PRIOR), strict=True):
            if ours.scores.shape != theirs.scores.shape:
                raise UserError("The converted model gives a different number of boxes than its source.")
            sides = (ours.boxes[:, 2:] - ours.boxes[:, :2]).max(axis=1, keepdims=True).clip(min=1)
            scores.append(np.abs(ours.scores - theirs.scores).max())
            boxes.append((np.abs(ours.boxes - theirs.boxes) / sides).max())
    difference = Difference(float(np.max(scores)), float(np.max(boxes)))
    if not (difference.score <= tolerance.score and difference.box <= tolerance.box):  # NaN fails too
        raise UserError(f"The converted model does not match its source: {difference}.")
    return difference
