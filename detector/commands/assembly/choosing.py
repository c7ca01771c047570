"""Applies the choice of `model=auto` to the config. training/choosing.py has the rules."""

from typing import Any

from omegaconf import DictConfig

from detector.commands.assembly.rules import RunConfig
from detector.commands.config import plain, typed
from detector.commands.processes import Devices
from detector.datasets.records import Dataset
from detector.inference.loading import Loading
from detector.settings import checked
from detector.training.choosing import Choice, choose, completed, trains_backbone


def model_choices(cfg: DictConfig, dataset: Dataset, is_resumed: bool) -> dict[str, Any]:
    """Return values for `model.*` and `tile`, by dotted key."""
    if is_resumed or cfg.weights:  # the network exists already
        choice = Choice(completed(plain(cfg.model)))
    else:
        run, device_type = typed(RunConfig, cfg), typed(Devices, cfg.trainer, "trainer").device_type
        framing = checked(Loading, {"weights": "", "size": plain(cfg.size), "tile": cfg.tile})
        convolutional = bool(cfg.get("teacher")) or trains_backbone(run.freeze, plain(cfg.optim))
        choice = choose(plain(cfg.model), dataset, framing, device_type, run.minutes, convolutional)
    return {f"model.{key}": value for key, value in choice.model.items()} | {"tile": choice.tile}
