"""The log of a run, for its loggers and for the plots of its report."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from detector.errors import DivergedError


class History(Callback):
    """Logs the time, learning rate, input size and lost boxes beside the loss, and ends a run whose loss is not finite.

    Attributes:
        rows: One for every `log_every_n_steps`, with the mean of each loss term, and one for each validation.
    """

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self._losses: list[torch.Tensor] = []  # of the batches since the last row; they stay on the device until then
        self._lost_boxes: Any = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

    def on_train_batch_start(self, trainer: Trainer, module: Any, *args: Any) -> None:
        self._lr = module.optim.neck_lr(trainer.global_step, module.progress.at(trainer.global_step))

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._losses.append(torch.stack(list(outputs["logged"].values())))
        self._lost_boxes = self._lost_boxes + outputs["lost_boxes"]
        values = self._position(trainer, module) | {
            "lr": self._lr,
            "size": max(batch.micro_batches[0].images.shape[1:3]),
        }
        # Lightning would copy plain numbers to the device, and wait for that.
        module.log_dict({key: torch.tensor(float(value)) for key, value in values.items()})
        module.log("lost_boxes", self._lost_boxes)
        if len(self._losses) >= (trainer.log_every_n_steps or 20) or trainer.should_stop or not self.rows:  # type: ignore[attr-defined]
            means = dict(zip(outputs["logged"], torch.stack(self._losses).mean(dim=0).tolist(), strict=True))
            if not math.isfinite(means["loss"]):
                raise DivergedError(trainer.global_step, module.optim.lr)
            self.rows.append(values | means)
            self._losses, self._lost_boxes = [], 0

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            module.log_dict(self._position(trainer, module), sync_dist=True)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            scores = {key: getattr(module.metric.latest[-1], key) for key in ("map", "map_50", "voc07_map")}
            self.rows.append(self._position(trainer, module) | scores)

    @staticmethod
    def _position(trainer: Trainer, module: Any) -> dict[str, float]:
        """Loggers take a logged `step` for their x axis, so the axis continues after a restart."""
        step, epoch = float(trainer.global_step), float(trainer.current_epoch)
        return {"step": step, "epoch": epoch, "minutes": module.progress.seconds / 60}
