"""Applies the choice of `model=auto` to the config. training/choosing.py has the rules."""

import math
from typing import Any

from omegaconf import DictConfig

from detector.cluster import launched_layout
from detector.commands.assembly.rules import SHORT_RUN_BATCH, SHORT_RUN_MINUTES, RunConfig
from detector.commands.config import plain, typed
from detector.commands.processes import Devices
from detector.console import say
from detector.datasets.records import Dataset
from detector.hardware import cpu_has_bf16
from detector.inference.loading import Loading
from detector.model.transformers import is_transformer
from detector.settings import checked
from detector.training.choosing import choose, completed, trains_backbone


def model_choices(cfg: DictConfig, dataset: Dataset, is_resumed: bool) -> dict[str, Any]:
    """Return values for `model.*`, `tile` and `batch_size`, by dotted key, and announce what the rules chose."""
    model = plain(cfg.model)
    others: dict[str, Any] = {}
    if is_resumed or cfg.weights:  # the network exists already
        model = completed(model)
    else:
        run, device_type = typed(RunConfig, cfg), typed(Devices, cfg.trainer, "trainer").device_type
        framing = checked(Loading, {"weights": "", "size": plain(cfg.size), "tile": cfg.tile})
        convolutional = bool(cfg.get("teacher")) or trains_backbone(run.freeze, plain(cfg.optim))
        choice = choose(model, dataset, framing, device_type, run.minutes, convolutional)
        model, others["tile"] = choice.model, choice.tile
        if choice.sentence:
            say(choice.sentence)
            is_alone = cfg.trainer.devices in ("auto", 1) and launched_layout().launcher is None
            is_slow = device_type == "cpu" and not cpu_has_bf16() and is_alone
            if is_slow and (run.minutes or math.inf) <= SHORT_RUN_MINUTES and not is_transformer(model["backbone"]):
                others["batch_size"] = SHORT_RUN_BATCH
    return {f"model.{key}": value for key, value in model.items()} | others
