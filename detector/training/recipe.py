"""The settings of a run that are not about one part of it, and the rules behind those left at null."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from detector.training.clock import Clock

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class LoopLimits:
    """The `trainer.*` keys that the run acts on itself, since Lightning sees all of it as one epoch."""

    max_epochs: Count | None = None
    max_steps: Count | None = None
    limit_train_batches: Count | Annotated[float, Meta(gt=0, le=1)] | None = None
    check_val_every_n_epoch: Count | None = None
    accumulate_grad_batches: Count | None = None
    gradient_clip_val: Annotated[float, Meta(ge=0)] | None = None
    sync_batchnorm: bool | None = None
    fast_dev_run: bool | Count = False


@dataclass(frozen=True)
class Recipe:
    """Top-level keys of conf/train.yaml."""

    epochs: Positive | None
    minutes: Positive | None
    batch_size: Count | None
    freeze: Annotated[int, Meta(ge=0, le=5)] | None
    seed: Annotated[int, Meta(ge=0)]
    compile: bool | None
    save_minutes: Annotated[float, Meta(ge=0)]

    def batch_size_for(self, samples: int, ranks: int) -> int:
        """Small batches learn most per image. Large sets can afford larger ones, which also keep a GPU busy."""
        return self.batch_size or max(8 if samples < 10_000 or self.minutes else 32, ranks)

    def frozen_stages(self, pretrained: bool) -> int:
        """The first two stages cost a third of a step, and ImageNet has taught them well."""
        return 2 * pretrained if self.freeze is None else self.freeze

    def clock(self, samples: int, batch_size: int, pretrained: bool, limits: LoopLimits) -> Clock:
        steps_per_epoch = max(samples / batch_size, 1)
        if (limit := limits.limit_train_batches) is not None:
            steps_per_epoch = min(steps_per_epoch, limit) if isinstance(limit, int) else max(steps_per_epoch * limit, 1)
        epochs, max_steps = limits.max_epochs or self.epochs, int(limits.fast_dev_run) or limits.max_steps
        if not (epochs or self.minutes or max_steps):
            epochs = round(max(600 / math.sqrt(samples), 12)) * (1 if pretrained else 4)
        steps = [n for n in (epochs and math.ceil(epochs * steps_per_epoch), max_steps) if n]
        return Clock(steps_per_epoch, int(min(steps)) if steps else None, self.minutes and 60 * self.minutes)


def validation_period(clock: Clock, batch_size: int, val_images: int) -> int:
    """Epochs between validations: enough for them to cost some 3% of the time, and for at most 50 in a run."""
    steps = max(20 * (val_images + 50) / batch_size, (clock.total_steps or 0) / 50)
    return math.ceil(steps / clock.steps_per_epoch)
