"""The top-level keys of conf/train.yaml, and the rules that choose the values of those left at null."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from detector.training.callbacks.time_budget import validation_cost

Positive = Annotated[float, Meta(gt=0)]
LARGE_SET = 10_000  # samples
COMPILE_FROM_IMAGES, COMPILE_FROM_MINUTES = 500_000, 20  # compiling takes minutes, which a shorter run never wins back
FEWEST_VALIDATIONS, MOST_VALIDATIONS = 4, 50
SMALL_BATCH, LARGE_BATCH = 8, 32  # the default learning rate serves both
SHORT_RUN_BATCH, SHORT_RUN_MINUTES = 4, 3  # a slow CPU would otherwise take too few steps in such a run
SMALLEST_SHARD = 16  # images on each of several GPUs; with fewer, BatchNorm would have to be synchronised
IMAGES_PER_GPU = 120_000  # over the whole run: a minute of a fast GPU's work, which wins back the start of its rank
SEVERAL_GPUS_FROM_MINUTES = 5
LARGEST_LR_FACTOR = 2
FEWEST_STEPS = 1000  # a batch that was enlarged for several GPUs must not leave a small set with fewer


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
    int8_vit: bool = True


def gpus_by_rule(available: int, samples: int, batch_size: int | None, total_images: float, minutes: float) -> int:
    """Return as many of the `available` GPUs as make a run faster.

    Each further GPU costs start-up time and a wait in every step. So it needs enough work, and a large enough shard.

    Args:
        samples: The size of the training set.
        batch_size: The total over all GPUs, or None if it is chosen to suit them.
        total_images: The images that the run trains on, or infinity if only `minutes` ends it.
        minutes: The time budget, or infinity.
    """
    if minutes < SEVERAL_GPUS_FROM_MINUTES or (batch_size is None and samples < LARGE_SET):
        return 1  # a small set learns more from many small steps than from a few large ones
    by_batch = batch_size // SMALLEST_SHARD if batch_size else available
    return max(int(min(available, by_batch, total_images / IMAGES_PER_GPU)), 1)


def batch_size_by_rule(samples: int, world_size: int, is_timed: bool, on_gpus: bool = False) -> int:
    """Small batches learn most from each image. Large sets can afford larger ones, which also keep a GPU busy."""
    if on_gpus and world_size > 1:
        return world_size * (SMALLEST_SHARD if samples < LARGE_SET else LARGE_BATCH)
    return max(SMALL_BATCH if samples < LARGE_SET or is_timed else LARGE_BATCH, world_size)


def optim_for_batch(optim: dict[str, float], batch_size: int) -> dict[str, float]:
    """Return the default `lr` and `thaw_steps` of `optim`, scaled to a batch that was enlarged for several GPUs.

    The learning rate follows the square root of the batch, which is the usual rule for adaptive optimisers. The
    backbone thaws after the same number of images. The warm-up keeps its steps, so its images grow with the batch.
    """
    growth = max(batch_size / LARGE_BATCH, 1)
    lr = optim["lr"] * min(math.sqrt(growth), LARGEST_LR_FACTOR)
    return {"lr": lr, "thaw_steps": math.ceil(optim["thaw_steps"] / growth)}


def epochs_by_rule(samples: int, pretrained: bool) -> int:
    """A small set needs more passes than a large one, and random weights need four times as many."""
    epochs = round(max(600 / math.sqrt(samples), 12))
    return epochs if pretrained else 4 * epochs


def epochs_for_batch(epochs: int, samples: int, batch_size: int) -> int:
    """Return the default `epochs`, raised where a batch that was enlarged for several GPUs leaves too few steps."""
    steps = min(epochs * math.ceil(samples / SMALL_BATCH), FEWEST_STEPS)
    return max(epochs, math.ceil(steps / math.ceil(samples / batch_size)))


def epochs_between_validations(
    batches_per_epoch: int,
    total_batches: float,
    batch_size: int,
    val_images: int,
    on_gpu: bool = False,
    repeats: int = 1,
) -> int:
    """Return enough epochs for validation to take about 3% of the time. `total_batches` is infinite if unknown."""
    batches = 40 * validation_cost(repeats) * (val_images + 50) / batch_size
    if on_gpu:
        # NMS and scoring stay on the CPU, where a validation image takes as long as a GPU needs to train on ten.
        batches = max(batches, min(300 * val_images / batch_size, total_batches / FEWEST_VALIDATIONS))
    if math.isfinite(total_batches):
        batches = max(batches, total_batches / MOST_VALIDATIONS)
    return math.ceil(batches / batches_per_epoch)


def is_long_enough_to_compile(total_images: float, minutes: float | None) -> bool:
    """`total_images` is infinite for a run that only `minutes` ends."""
    return COMPILE_FROM_IMAGES <= total_images < math.inf or (minutes or 0) >= COMPILE_FROM_MINUTES
