"""The run's clock."""

import math
from time import monotonic
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer


def validation_cost(repeats: int) -> float:
    """Return about how many training images take as long as one validation image. `repeats` is `data.repeats`."""
    return 0.5 if repeats == 1 else 0.9 * repeats  # validation runs a frozen ViT exactly, and on every image


class TimeBudget(Callback):
    """Keeps `module.progress.seconds`, and stops training in time for a last validation to end within `minutes`.

    The clock leaves out start-up, which includes the first step. All ranks go by the first rank's clock.

    Args:
        minutes: The time for training and validating, over all restarts of the run. None sets no limit.
    """

    def __init__(self, minutes: float | None = None) -> None:
        self.minutes = minutes
        self.seconds = 0.0
        self.validation_seconds: float | None = None  # what the latest validation took

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "validation_seconds": self.validation_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.validation_seconds = state["seconds"], state["validation_seconds"]

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self._origin: float | None = None
        self._val_images = len(module.data.dataset.splits["val"])
        self._publish(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        self._read_clock(trainer)
        self._publish(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            began = self.seconds
            self._read_clock(trainer)
            self.validation_seconds = self.seconds - began
            self._publish(trainer, module)

    def _read_clock(self, trainer: Trainer) -> None:
        if self._origin is None:
            self._origin = monotonic() - self.seconds
        self.seconds = monotonic() - self._origin
        if trainer.world_size > 1:
            seconds = torch.tensor(self.seconds, dtype=torch.float64, device=trainer.strategy.root_device)
            torch.distributed.broadcast(seconds, src=0)
            self.seconds = seconds.item()

    def _publish(self, trainer: Trainer, module: Any) -> None:
        reserve = self.validation_seconds
        if reserve is None:  # until one has been timed, guess
            images_so_far = max(module.batches_done, 1) * module.data.batch_size
            reserve = self._val_images * validation_cost(module.data.repeats) * self.seconds / images_so_far + 1
        budget = 60 * self.minutes if self.minutes else math.inf
        module.progress.seconds = self.seconds
        module.progress.time_limit = max(budget - reserve, budget / 2)
        if self.seconds >= module.progress.time_limit:
            trainer.should_stop = True
