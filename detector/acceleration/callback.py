"""Turns compiling, CUDA graphs and the shortcuts for a frozen ViT on for the length of a `fit`."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from detector.acceleration.compiling import compiled
from detector.acceleration.frozen import cheap_frozen_vit, has_frozen_vit_on_cpu
from detector.acceleration.graphs import CudaRecorder, Graphs, Recorder
from detector.acceleration.recorded_loss import RecordedLoss
from detector.console import say
from detector.loss import YoloLoss

MEMORY_FACTOR = 1.6  # an eager step must fit beside the graphs' pool, to be compared with them


class Acceleration(Callback):
    """Acts on a `DetectorModule`'s `compile`, `cuda_graphs` and `int8_vit`. The module adds this callback itself."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if has_frozen_vit_on_cpu(module.network, module.device):
            self._undo.enter_context(cheap_frozen_vit(module.network, module.int8_vit, module.data.repeats > 1))
        if module.compiles:
            self._undo.enter_context(compiled(module.network))
        recorder = recorder_for(module.device) if module.cuda_graphs else None
        if recorder and (reason := why_not_recorded(module)):
            say(f"Steps run without CUDA graphs, because {reason}.")
        elif recorder:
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


def why_not_recorded(module: Any) -> str | None:
    """Return the reason why the module's steps must run eagerly, if there is one."""
    # A user's code may read Python values that change, such as the step's number. A graph would freeze them unnoticed.
    if type(module.loss) is not YoloLoss or not has_built_in_step(module):
        return "the loss or the forward pass is your own"
    if any(isinstance(layer, nn.SyncBatchNorm) for layer in module.network.modules()):
        return "SyncBatchNorm talks to the other ranks; a larger batch_size does without it"
    if torch.is_anomaly_enabled():
        return "anomaly detection reads every gradient"
    data = module.data
    if data and MEMORY_FACTOR * data.batch_size / data.world_size / data.micro_batches > data.max_images:
        return "the batch leaves too little memory for them"
    return None


def has_built_in_step(module: Any) -> bool:
    """Return whether a `DetectorModule` still has its own `forward` and `loss_of`, and not a subclass's."""
    return all(getattr(module, name).__module__.startswith("detector.") for name in ("forward", "loss_of"))


def recorder_for(device: torch.device) -> Recorder | None:
    """Return the device's recorder, if it has one."""
    return CudaRecorder(device) if device.type == "cuda" else None
