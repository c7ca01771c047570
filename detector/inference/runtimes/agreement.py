"""Comparing a converted model with its source."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from detector.errors import UserError
from detector.inference.runtimes.base import Runtime
from detector.media.resizing import resize

SCORE_TOLERANCE = 2e-3
BOX_TOLERANCE = 5e-3
EVERY_PRIOR = -1.0  # as `conf`


@dataclass(frozen=True)
class Difference:
    """The largest over every prior and class."""

    score: float
    box: float  # of a corner, as a share of the box's longer side

    def __str__(self) -> str:
        return f"scores differ by at most {self.score:.1e}, and corners by {self.box:.1e} of a box's size"


def pattern(height: int, width: int, count: int = 1) -> np.ndarray:
    """[count, height, width, 3] smooth blobs, which move a network about as much as a photo does. Always the same."""
    coarse = np.random.default_rng(0).integers(256, size=(count, height // 16, width // 16, 3), dtype=np.uint8)
    return np.stack([resize(image, width, height) for image in coarse])


def require_same(source: Runtime, converted: Runtime, batches: Iterable[np.ndarray]) -> Difference:
    """Refuse a conversion whose answers are further from the source's than fp32 rounding explains."""
    scores, boxes = [], []
    for batch in batches:
        for ours, theirs in zip(source(batch, EVERY_PRIOR), converted(batch, EVERY_PRIOR), strict=True):
            if ours.scores.shape != theirs.scores.shape:
                raise UserError("The converted model gives another number of boxes than its source.")
            sides = (ours.boxes[:, 2:] - ours.boxes[:, :2]).max(axis=1, keepdims=True).clip(min=1)
            scores.append(np.abs(ours.scores - theirs.scores).max())
            boxes.append((np.abs(ours.boxes - theirs.boxes) / sides).max())
    difference = Difference(float(np.max(scores)), float(np.max(boxes)))
    if not (difference.score <= SCORE_TOLERANCE and difference.box <= BOX_TOLERANCE):  # NaN fails too
        raise UserError(f"The converted model does not match its source: {difference}.")
    return difference
