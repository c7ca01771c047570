"""Keeping the best weights of a run."""

import math
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch import Callback, Trainer
from msgspec.structs import replace

from detector.files import BEST
from detector.hardware import autocast_dtype
from detector.inference.scoring import Validation, score_network
from detector.model.checkpoint import load_network, save_checkpoint

ENOUGH_BOXES = 200  # to tell two close scores apart
LARGEST_TOLERANCE = 0.2  # of the best mAP


class BestModel(Callback):
    """Saves the EMA weights with the best validation mAP as `best.ckpt`, and has the last step's weights validated.

    On a small validation set the highest score is mostly luck. There, later weights win unless they score lower by
    more than the noise.

    Args:
        dirpath: The folder for the file.

    Attributes:
        validation: On the first rank, the saved weights' detections and scores.
    """

    def __init__(self, dirpath: str | Path) -> None:
        self.path = Path(dirpath, BEST)
        self.validation: Validation | None = None
        self.shortfall = 0.0  # how far the saved weights score below the run's highest mAP
        self._scored_step: int | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"shortfall": self.shortfall}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shortfall = state["shortfall"]

    def on_train_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        if module.progress.at(trainer.global_step) == 1:
            trainer.should_stop = True  # Lightning then validates, even between two of its regular validations

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and trainer.is_global_zero:
            self._consider(trainer, module, Validation(*module.metric.latest))

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and self._scored_step != trainer.global_step:  # it ended without a validation
            self._consider(trainer, module, self._score(trainer, module.ema, module.data.split("val")))

    def _consider(self, trainer: Trainer, module: Any, latest: Validation) -> None:
        self._scored_step = trainer.global_step
        module.require_finite_weights()
        if self.validation is None and trainer.ckpt_path and self.path.exists():
            # The labels may have been edited while the run was stopped, so a score from before would prove nothing.
            self.validation = self._score(trainer, load_network(self.path), latest.records)
        highest = self.validation.scores.map + self.shortfall if self.validation else 0.0
        if latest.scores.map < highest - tolerance(highest, boxes=int((~latest.records.ignore).sum())):
            return
        module.ema.spec = replace(module.ema.spec, conf=latest.scores.best_conf)
        # With these two entries, `DetectorModule.load_from_checkpoint` opens the file too.
        entries = {
            "hyper_parameters": module.constructor_arguments(),
            "pytorch-lightning_version": lightning.__version__,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        save_checkpoint(self.path, module.ema, entries)
        self.validation, self.shortfall = latest, max(highest - latest.scores.map, 0.0)

    @staticmethod
    def _score(trainer: Trainer, network: Any, records: Any) -> Validation:
        return score_network(network, records, trainer.strategy.root_device, autocast_dtype(trainer.precision))


def tolerance(highest: float, boxes: int) -> float:
    """Return how far below the `highest` mAP later weights may score and still win: about one standard error."""
    if boxes >= ENOUGH_BOXES:
        return 0.0
    return min(math.sqrt(max(highest * (1 - highest), 0) / max(boxes, 1)), LARGEST_TOLERANCE * highest)
