"""The top-level keys of conf/train.yaml, and the rules that choose the values of those left at null."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

Positive = Annotated[float, Meta(gt=0)]
LARGE_SET = 10_000  # samples
COMPILE_FROM_IMAGES, COMPILE_FROM_MINUTES = 500_000, 20  # compiling takes minutes, which a shorter run never wins back
MOST_VALIDATIONS = 50


@dataclass(frozen=True)
class RunConfig:
    """conf/train.yaml explains each key."""

    epochs: Positive | None
    minutes: Positive | None
    batch_size: Annotated[int, Meta(ge=1)] | None
    freeze: Annotated[int, Meta(ge=0, le=5)] | None
    seed: Annotated[int, Meta(ge=0)]
    compile: bool | None
    cuda_graphs: bool
    save_minutes: Annotated[float, Meta(ge=0)]


def batch_size_by_rule(samples: int, world_size: int, is_timed: bool) -> int:
    """Small batches learn most from each image. Large sets can afford larger ones, which also keep a GPU busy."""
    return max(8 if samples < LARGE_SET or is_timed else 32, world_size)


def epochs_by_rule(samples: int, pretrained: bool) -> int:
    """A small set needs more passes than a large one, and random weights need four times as many."""
    epochs = round(max(600 / math.sqrt(samples), 12))
    return epochs if pretrained else 4 * epochs


def epochs_between_validations(batches_per_epoch: int, total_batches: float, batch_size: int, val_images: int) -> int:
    """Return enough epochs for validation to take about 3% of the time. `total_batches` is infinite if unknown."""
    batches = 20 * (val_images + 50) / batch_size
    if math.isfinite(total_batches):
        batches = max(batches, total_batches / MOST_VALIDATIONS)
    return math.ceil(batches / batches_per_epoch)


def is_long_enough_to_compile(total_images: float, minutes: float | None) -> bool:
    """`total_images` is infinite for a run that only `minutes` ends."""
    return COMPILE_FROM_IMAGES <= total_images < math.inf or (minutes or 0) >= COMPILE_FROM_MINUTES
