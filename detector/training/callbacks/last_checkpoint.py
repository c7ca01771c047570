"""Saving `last.ckpt`, which a run resumes from: as the run goes, and when it is told to stop.

Both callbacks act just before a step. By then the previous step has been validated, if that was due, and no
accumulated gradients are waiting.
"""

import signal
import threading
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from detector.cluster import requeue
from detector.data.loader import STOP_SIGNALS
from detector.errors import Stopped
from detector.files import LAST

SAVING_FRACTION = 0.01  # of the time; an epoch's end is passed over if saving there would cost more
REQUEUE = getattr(signal, "SIGUSR1", None)  # sent by `sbatch --signal=USR1@90`


class LastCheckpoint(Callback):
    """Saves `last.ckpt` in `dirpath` at least every `minutes`, between epochs where that is cheap, and at the end."""

    def __init__(self, dirpath: str | Path, minutes: float = 3) -> None:
        self.path, self.minutes = Path(dirpath, LAST), minutes

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_step, self._saved_at, self._saving_took = trainer.global_step, module.progress.seconds, 0.0

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        waited = module.progress.seconds - self._saved_at
        is_due = waited >= 60 * self.minutes or (batch_idx == 0 and waited * SAVING_FRACTION >= self._saving_took)
        if is_due and trainer.global_step > self._saved_step and batch_idx % trainer.accumulate_grad_batches == 0:
            began = monotonic()
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saving_took = trainer.strategy.broadcast(monotonic() - began)  # all ranks must decide alike
            self._saved_step, self._saved_at = trainer.global_step, module.progress.seconds

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


class StopOnSignal(Callback):
    """On Ctrl-C or SIGTERM to any rank, saves `last.ckpt` in `dirpath` and ends all ranks. SIGUSR1 also requeues."""

    def __init__(self, dirpath: str | Path) -> None:
        self.path = Path(dirpath, LAST)
        self._received = 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._received = signal.SIGTERM if trainer.received_sigterm else 0
        if threading.current_thread() is threading.main_thread():  # Lightning restores the old handlers at the end
            for number in STOP_SIGNALS:
                signal.signal(number, lambda number, frame: setattr(self, "_received", number))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._stop_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.should_stop:  # the last validation is left to finish the run
            self._stop_if_asked(trainer)

    def _stop_if_asked(self, trainer: Trainer) -> None:
        number = self._received
        if trainer.world_size > 1:
            numbers = torch.tensor(number, device=trainer.strategy.root_device)
            torch.distributed.all_reduce(numbers, torch.distributed.ReduceOp.MAX)
            number = int(numbers)
        if not number:
            return
        trainer.save_checkpoint(self.path, weights_only=False)
        if number == REQUEUE and trainer.is_global_zero:
            requeue()
        raise Stopped(128 + number)
