"""Small runs, and ways to interfere with them."""

import json
import signal
from unittest.mock import patch

import lightning as L
import torch

from detector import DetectionDataModule, DetectorModule
from detector.commands.train import run_arguments
from detector.model.checkpoint import read_checkpoint

SMALL_MODEL = {"backbone": "test_resnet", "pretrained": False, "width": 16}
NO_AUGMENTATION = [
    "data.multi_scale=false",
    *(f"augment.{name}.p=0" for name in ("crop", "mosaic", "place", "flip")),
]


def run(*arguments):
    """`detector train`, with its errors as exceptions."""
    run_arguments(arguments)


def parts(shapes, batch_size=6, data_keys=(), **module_options):
    """A module and a data module with 4 batches in an epoch, the same at every call."""
    torch.manual_seed(0)
    data = DetectionDataModule(shapes, size=96, batch_size=batch_size, **dict(data_keys))
    return DetectorModule.for_data(data, SMALL_MODEL, **module_options), data


def plain_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    saves = any(isinstance(callback, L.pytorch.callbacks.Checkpoint) for callback in callbacks)
    return L.Trainer(callbacks=[*callbacks], **quiet | {"enable_checkpointing": saves, "accelerator": "cpu"} | options)


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


def weights(file):
    return read_checkpoint(file)["weights"]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def at_step(step, action):
    """Patches the module to call `action` during the step that follows `step` finished ones."""
    original = DetectorModule.training_step

    def training_step(self, batch, batch_idx):
        if self.global_step == step:
            action(self)
        return original(self, batch, batch_idx)

    return patch.object(DetectorModule, "training_step", training_step)


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


class FrozenBatchNorm(L.Callback):
    """Makes an image's gradient independent of the others in its batch."""

    def on_train_batch_start(self, trainer, module, *_):
        module.network.eval()


class InterruptValidation(L.Callback):
    def on_validation_start(self, trainer, module):
        interrupt(module)
