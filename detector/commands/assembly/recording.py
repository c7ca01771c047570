"""Writes a run's config.yaml, with the values that rules chose."""

import math
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from omegaconf import DictConfig, OmegaConf
from torch import nn

from detector.commands.assembly.length import Length
from detector.commands.saved_config import MODEL_KEYS, write_config
from detector.loss import with_defaults
from detector.model.spec import height_and_width


class RecordConfig(Callback):
    """Writes config.yaml once the run is set up, since some values depend on the device.

    Args:
        asked: The config as the user gave it.
        used: The same, with the model that was chosen.
        length: The run's length and batch size.
        validate_every: The epochs between two validations.
    """

    def __init__(self, asked: DictConfig, used: DictConfig, length: Length, validate_every: int) -> None:
        self.asked = asked
        self.values: dict[str, Any] = {
            "batch_size": length.batch_size,
            "trainer.check_val_every_n_epoch": validate_every,
            **{key: OmegaConf.select(used, key) for key in MODEL_KEYS},
        }
        if math.isfinite(length.epochs) and not length.loop.max_epochs:
            self.values["epochs"] = length.epochs

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            write_config(self.asked, Path(self.asked.out), self.values | _values_in_use(trainer, module))


def _values_in_use(trainer: Trainer, module: Any) -> dict[str, Any]:
    spec, data = module.ema.spec, module.data
    long_side = max(height_and_width(spec.size))
    anchors = sorted((anchor for scale in spec.scales for anchor in scale.anchors), key=math.prod)
    loss = {key: value for key, value in (module.hparams["loss"] or {}).items() if key in with_defaults({})}
    return {
        "size": spec.size if isinstance(spec.size, int) else list(spec.size),
        "letterbox": spec.letterbox,
        "tile": spec.tile or 0,
        "model.anchors": [[min(round(side / long_side, 6), 1.0) for side in anchor] for anchor in anchors],
        "freeze": module.hparams["freeze"],
        "compile": module.compiles,
        "data.repeats": data.repeats,
        "data.workers": data.workers,
        "data.micro_batches": data.micro_batches,
        "trainer.accelerator": data.device.type,
        "trainer.devices": trainer.num_devices,
        "trainer.precision": trainer.precision,
        "trainer.sync_batchnorm": any(isinstance(layer, nn.SyncBatchNorm) for layer in module.network.modules()),
        **{f"optim.{key}": value for key, value in module.hparams["optim"].items()},
        **{f"loss.{key}": value for key, value in loss.items()},
    }
