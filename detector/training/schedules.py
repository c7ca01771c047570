"""How far a run has come, and the learning rates that follow from that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from lightning.pytorch import Trainer
from msgspec import Meta
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Fraction = Annotated[float, Meta(ge=0, le=1)]
LONGEST_WARMUP = 0.1  # of the run, so that a very short one still reaches its learning rate
FINAL_LR = 0.01  # of the peak
BACKBONE_WARMUP = 0.2  # of the time for which the backbone was held back


@dataclass
class Progress:
    """A run ends after `total_steps` or at `time_limit`, whichever comes first. Every schedule follows that one."""

    total_steps: float = math.inf  # of the optimiser
    total_batches: float = math.inf  # more than the steps, where gradients are accumulated
    seconds: float = 0.0  # spent so far; `TimeBudget` keeps this and the limit, equal on all ranks
    time_limit: float = math.inf

    def plan(self, trainer: Trainer, steps_done: int, batches_done: int) -> None:
        """Work out the totals from the trainer's limits, and from where the run stands."""
        batches, accumulated = trainer.num_training_batches, trainer.accumulate_grad_batches
        epochs, max_steps = (math.inf if n is None or n < 0 else n for n in (trainer.max_epochs, trainer.max_steps))
        steps_per_epoch = math.ceil(batches / accumulated)  # an epoch's last batch always ends a step
        epochs_done, batches_in_epoch = divmod(batches_done, batches)
        steps_left = (epochs - epochs_done) * steps_per_epoch - batches_in_epoch // accumulated
        self.total_steps = max(min(steps_done + steps_left, max_steps), 1)
        self.total_batches = min(epochs * batches, max_steps * batches / steps_per_epoch)

    def at(self, step: float) -> float:
        """Return the fraction of the run that is done after `step` optimiser steps, from 0 to 1."""
        return min(max(step / self.total_steps, self.seconds / self.time_limit), 1.0)

    def at_batch(self, batch: int) -> float | None:
        """Return the same for the number of a batch that is being loaded, or None if the run has no known end."""
        if self.total_batches == self.time_limit == math.inf:
            return None
        return min(max(batch / self.total_batches, self.seconds / self.time_limit), 1.0)


@dataclass(frozen=True)
class OptimConfig:
    """The `optim.*` keys; conf/optim/default.yaml explains them."""

    lr: Annotated[float, Meta(gt=0)]
    backbone_share: Annotated[float, Meta(ge=0)]
    layer_decay: Annotated[float, Meta(gt=0, le=1)]
    weight_decay: Annotated[float, Meta(ge=0)]
    warmup_steps: Annotated[int, Meta(ge=0)]
    decay_share: Fraction
    ema_share: Fraction
    thaw_share: Fraction
    thaw_steps: Annotated[int, Meta(ge=0)]
    muon: bool

    def neck_lr(self, step: int, progress: float) -> float:
        """Return the learning rate of the neck and heads: a linear warm-up, a flat part, and a linear decay."""
        warmup = max((step + 1) / (self.warmup_steps + 1), progress / LONGEST_WARMUP)
        decay = max((1 - progress) / self.decay_share, FINAL_LR) if self.decay_share else 1
        return self.lr * min(warmup, 1, decay)

    def backbone_lr(self, step: int, progress: float) -> float:
        """Return the backbone's learning rate. It is 0 until the thaw, as a new neck's gradients are mostly noise."""
        warmup = 1.0
        if self.thaw_share and self.thaw_steps:
            waited = max(progress / self.thaw_share, step / self.thaw_steps)  # the thaw begins at 1
            warmup = min(max((waited - 1) / BACKBONE_WARMUP, 0), 1)
        return self.neck_lr(step, progress) * (self.backbone_share * warmup)


class Schedule(LRScheduler):
    """Gives each parameter group the neck's or the backbone's learning rate.

    It has no state of its own, because `now` gives the number of optimiser steps and the progress, from 0 to 1.
    """

    def __init__(self, optimizer: Optimizer, config: OptimConfig, now: Callable[[], tuple[int, float]]) -> None:
        self.config, self.now = config, now
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        neck, backbone = self.config.neck_lr(*self.now()), self.config.backbone_lr(*self.now())
        return [(backbone if group["backbone"] else neck) * group["lr_factor"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr
