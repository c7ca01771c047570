"""The exponential moving average of the weights."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

EVERY = 4  # steps; the weights move little in between, and an update reads and writes all of them


class EMA(Callback):
    """Keeps `module.ema` at the average of about the last `optim.ema_share` of the steps so far.

    The window grows with the run, so the average needs no warm-up.
    """

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self._step_before = trainer.global_step

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        step = trainer.global_step
        is_due = step % EVERY == 0 or module.progress.at(step) == 1
        is_accumulating = step == self._step_before
        if is_accumulating or not is_due:
            return
        changing = {name: weight for name, weight in module.network.named_parameters() if weight.requires_grad}
        changing |= {name: buffer for name, buffer in module.network.named_buffers() if ".running_" in name}
        averages = dict(module.ema.named_parameters()) | dict(module.ema.named_buffers())
        weight_of_new = EVERY / (EVERY + module.optim.ema_share * step)
        torch._foreach_lerp_([averages[name] for name in changing], list(changing.values()), weight_of_new)
