"""Turns compiling and CUDA graphs on for the length of a `fit`."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from detector.acceleration.compiling import compiled
from detector.acceleration.graphs import CudaRecorder, Graphs, Recorder
from detector.acceleration.recorded_loss import RecordedLoss
from detector.loss import YoloLoss


class Acceleration(Callback):
    """Acts on a `DetectorModule`'s `compile` and `cuda_graphs` arguments. The module adds this callback itself."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if module.compiles:
            self._undo.enter_context(compiled(module.network))
        if module.cuda_graphs and can_be_recorded(module) and (recorder := recorder_for(module.device)):
            graphs, optimizer = Graphs(recorder), trainer.optimizers[0]
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            module.recorded_loss = RecordedLoss(module.loss_of, module.network, graphs, scaler)
            optimizer.graphs = graphs  # type: ignore[attr-defined]
            self._undo.callback(setattr, module, "recorded_loss", None)
            self._undo.callback(setattr, optimizer, "graphs", None)

    def on_train_end(self, *args: Any) -> None:
        self._undo.close()

    def on_exception(self, *args: Any) -> None:
        self._undo.close()


def can_be_recorded(module: Any) -> bool:
    """Return whether the step is known to depend on tensors alone.

    A user's loss or `forward` may read Python values that change, such as the step's number, which a graph would
    freeze without a sign. SyncBatchNorm talks to the other ranks.
    """
    has_own_step = all(getattr(module, name).__module__.startswith("detector.") for name in ("forward", "loss_of"))
    is_synced = any(isinstance(layer, nn.SyncBatchNorm) for layer in module.network.modules())
    return type(module.loss) is YoloLoss and has_own_step and not is_synced


def recorder_for(device: torch.device) -> Recorder | None:
    """Return the device's recorder, if it has one."""
    return CudaRecorder(device) if device.type == "cuda" else None
