"""Saving a run as it goes, and when it is told to stop."""

import os
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from msgspec.structs import replace

from detector.console import say
from detector.errors import UserError
from detector.files import BEST, LAST
from detector.inference.scoring import Validation
from detector.model.checkpoint import save_checkpoint
from detector.training.datamodule import STOP_SIGNALS
from detector.training.logs import Logs, diverged
from detector.training.module import DetectorModule

MIN_BOXES_TO_CHOOSE = 200  # with fewer, the luckiest validation would win rather than the best weights
SAVING_SHARE = 0.01  # of the time; an epoch's end is skipped if saving there would cost more
REQUEUE = getattr(signal, "SIGUSR1", None)  # sent by `sbatch --signal=USR1@90`


class Checkpoints(Callback):
    """Keeps `best.ckpt` and `last.ckpt`. A signal to stop is acted on between two steps, by all ranks together."""

    def __init__(
        self, module: DetectorModule, logs: Logs, out: Path, minutes: float, resume_command: str, state: dict[str, Any]
    ) -> None:
        self.module, self.logs, self.out, self.interval = module, logs, out, 60 * minutes
        self.resume_command, self.resumed = resume_command, state
        self.best: Validation | None = None
        self.best_map = state.get("best_map", -1.0)
        if state:
            module.network.load_state_dict(state["weights"])
            module.clock.load_state_dict(state["clock"])
            logs.history = state["history"]
        self.saved_at, self.saving_took = module.clock.seconds, 0.0

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        if self.resumed:
            for optimizer, state in zip(trainer.optimizers, self.resumed["optimizers"], strict=True):
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            if self.resumed["scaler"]:
                trainer.precision_plugin.load_state_dict(self.resumed["scaler"])
            self.resumed.clear()
        if threading.current_thread() is threading.main_thread():  # Lightning puts the old handlers back at the end
            for number in STOP_SIGNALS:
                signal.signal(number, lambda number, _: setattr(self.module, "signal", number))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        clock = self.module.clock
        if clock.done:  # the last validation comes first, so that a saved run always has a step left or is finished
            return
        if number := self.module.stop_signal:
            self.save_last()
            say(f"Stopped and saved after step {clock.step}. Carry on with:\n  {self.resume_command}")
            self.module.ranks.on_first(lambda: _requeue() if number == REQUEUE else None)
            raise SystemExit(128 + number)
        waited = clock.seconds - self.saved_at
        if waited >= self.interval or (clock.just_passed(1) and waited * SAVING_SHARE >= self.saving_took):
            self.save_last()

    def on_validation_end(self, trainer: Trainer, _: LightningModule) -> None:
        if not trainer.sanity_checking and self.module.ranks.on_first(self._keep_best) and not self.module.clock.done:
            self.save_last()  # or else a resumed run would not know the score that it has to beat

    def save_last(self) -> None:
        self.saving_took = self.module.ranks.on_first(self._write_last)
        self.saved_at = self.module.clock.seconds

    def _keep_best(self) -> bool:
        """Whether the latest weights became the best."""
        if (validation := self.module.validation) is None:
            return False
        if validation.scores.map < self.best_map and (~validation.records.ignore).sum() >= MIN_BOXES_TO_CHOOSE:
            return False
        self._check_weights()
        network = self.module.average.network
        network.spec = replace(network.spec, conf=validation.scores.best_conf)
        save_checkpoint(self.out / BEST, network)
        self.best, self.best_map = validation, validation.scores.map
        return True

    def _write_last(self) -> float:
        module, began = self.module, self.module.clock.now()
        self._check_weights()
        state = {
            "weights": module.network.state_dict(),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in module.trainer.optimizers],
            "scaler": module.trainer.precision_plugin.state_dict(),
            "clock": module.clock.state_dict(),
            "history": self.logs.history,
            "best_map": self.best_map,
            "done": module.clock.done,
        }
        save_checkpoint(self.out / LAST, module.average.network, state)
        return module.clock.now() - began

    def _check_weights(self) -> None:
        """A good checkpoint is never replaced by a ruined one."""
        tensors = [t for t in self.module.network.state_dict().values() if t.is_floating_point()]
        if not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all():
            raise diverged(self.module)


def _requeue() -> None:
    if (job := os.environ.get("SLURM_JOB_ID")) and subprocess.run(["scontrol", "requeue", job], check=False).returncode:
        raise UserError(f"SLURM refused to requeue job {job}. Submit it with --requeue.")
