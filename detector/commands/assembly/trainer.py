"""Builds Lightning's `Trainer` from the `trainer.*` keys, and words its complaints for the command line."""

import inspect
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO, TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from omegaconf import DictConfig
from torch.nn.parallel import DistributedDataParallel

from detector.commands.assembly.length import LoopConfig
from detector.commands.config import instantiated, plain, typed
from detector.commands.config.composing import first_line
from detector.commands.processes import Devices
from detector.console import say
from detector.errors import Stopped, UserError, nearest
from detector.hardware import PRECISIONS, autocast_dtype, best_device, fast_dtype
from detector.model.checkpoint import read_checkpoint, write_checkpoint
from detector.training.datamodule import DetectionDataModule

NOT_FOR_LIGHTNING = ("callbacks", "sync_batchnorm")  # `make_callbacks` and the module take these
NO_MEMORY = "out of memory|allocate memory|not enough memory"  # most allocators raise a plain RuntimeError
LOST_RANK = "Connection (closed|reset) by peer|Broken pipe"
BAD_SETTING = "Early stopping conditioned on metric|`val_check_interval`"
LOG_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.fabric.strategies.launchers": logging.INFO,  # it says why it ends a job in which a rank was killed
}
# Lightning's advice about choices that the recipe makes on purpose.
EXPECTED_WARNINGS = (
    "The '.*' does not have many workers",
    "The number of training batches .* is smaller than the logging interval",
    r"Found \d+ module\(s\) in eval mode",
    "GPU available but not used",
    "The `srun` command is available",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of PyTorch
)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint only once the new one is whole, and migrates one of an earlier release when it is read."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def placement(cfg: DictConfig) -> Trainer:
    """Check the `trainer.*` keys, and return a bare trainer that tells the device, the rank and the world size."""
    known = inspect.signature(Trainer).parameters
    for key in cfg.trainer:
        if key not in known:
            raise UserError(f"There is no key trainer.{key!s}. {nearest(str(key), known)}")
    loop = typed(LoopConfig, cfg.trainer, "trainer")
    if 0 in (loop.max_epochs, loop.max_steps):
        raise UserError("A run of 0 epochs or steps would leave no model. Give 1 or more.")
    # An object such as a strategy can serve only one trainer, so the user's are left for `make_trainer` to build.
    options = {key: value for key, value in _options(cfg).items() if not _is_object(value)}
    trainer = _trainer(options | {"logger": False, "plugins": []})
    autocast_dtype(trainer.precision)
    if re.search("spawn|fork|notebook", str(cfg.trainer.get("strategy"))):  # the first rank must stay in this process
        raise UserError(f"trainer.strategy={cfg.trainer.strategy} is not supported. Leave it out, or choose ddp.")
    return trainer


def make_trainer(
    cfg: DictConfig, probe: Trainer, loop_arguments: dict[str, Any], callbacks: list[Callback], loggers: list[Logger]
) -> Trainer:
    """Return the trainer of a run. `probe` is what `placement` returned."""
    defaults = {
        "default_root_dir": cfg.out,
        "logger": loggers or False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,  # config.yaml has them, and so do the tracking services
        "num_sanity_val_steps": 0,
    }
    options = {key: _built(value, f"trainer.{key}") for key, value in _options(cfg).items()}
    plugins = options.get("plugins", [])
    options["plugins"] = plugins if isinstance(plugins, list) else [plugins]
    if isinstance(probe.strategy, DDPStrategy) and options.get("strategy", "auto") in ("auto", "ddp"):
        backend = None if torch.distributed.is_nccl_available() else "gloo"
        # BatchNorm's statistics need no broadcast in each step. Newer releases of PyTorch have renamed that option.
        is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        no_broadcast: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
        options["strategy"] = DDPStrategy(process_group_backend=backend, gradient_as_bucket_view=True, **no_broadcast)
    if not any(isinstance(plugin, CheckpointIO) for plugin in options["plugins"]):
        options["plugins"].append(AtomicCheckpointIO())
    trainer = _trainer(defaults | options | loop_arguments | {"callbacks": callbacks})
    if (own := _devices_of(trainer)) != (planned := _devices_of(probe)):
        raise UserError(
            f"trainer.strategy runs on {own}, but trainer.devices and trainer.accelerator give {planned}. "
            "Set them to match."
        )
    return trainer


def _devices_of(trainer: Trainer) -> str:
    """Describe a trainer's devices, as in "2 x cuda"."""
    return f"{trainer.world_size} x {trainer.strategy.root_device.type}"


def _options(cfg: DictConfig) -> dict[str, Any]:
    """Return the `trainer.*` keys as Lightning's arguments, with "auto" settled for the hardware. Nothing is built."""
    given = plain(cfg.trainer).items()
    options = {key: value for key, value in given if key not in NOT_FOR_LIGHTNING and value is not None}
    device_type = options["accelerator"] = typed(Devices, cfg.trainer, "trainer").device_type
    if options.get("precision", "auto") == "auto":
        is_present = device_type == best_device().type  # Lightning refuses a device that is missing
        dtype = fast_dtype(torch.device(device_type if is_present else "cpu"))
        options["precision"] = next(name for name in PRECISIONS if autocast_dtype(name) == dtype)
    return options


def _is_object(value: Any) -> bool:
    """Return whether a value of the config is an object to build, or a list that holds one."""
    if isinstance(value, list):
        return any(map(_is_object, value))
    return isinstance(value, dict) and "_target_" in value


def _built(value: Any, key: str) -> Any:
    """Build a strategy, a plugin, a profiler or a logger that is given as `{_target_: ...}`, or a list of them."""
    if isinstance(value, list):
        return [_built(item, key) for item in value]
    return instantiated(value, key) if _is_object(value) else value


def _trainer(arguments: dict[str, Any]) -> Trainer:
    # `Processes` has described torchrun's or srun's ranks in the variables that this environment reads. SLURM's own
    # would also requeue the job, which is left to `StopOnSignal` because that saves last.ckpt first.
    plugins: Any = [*arguments["plugins"], LightningEnvironment()]
    try:
        trainer = Trainer(**arguments | {"plugins": plugins})
    except Exception as error:  # Lightning has no one class for a bad argument
        raise UserError(f"The trainer.* keys do not work here: {first_line(error)}.") from error
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's start-up banner and tips, and those of its warnings that a user could do nothing about."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, LOG_LEVELS)}
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(LOG_LEVELS[logger.name])
        try:
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)


@contextmanager
def explained_failures(trainer: Trainer, data: DetectionDataModule, resume_command: str) -> Iterator[None]:
    """Around `fit`: turn the ways in which a run can end early into a message."""
    try:
        yield
    except Stopped:
        say(f"Stopped and saved after step {trainer.global_step}. Carry on with:\n  {resume_command}")
        raise
    except MisconfigurationException as error:
        raise UserError(f"The trainer.* or callbacks.* keys do not work here: {first_line(error)}.") from error
    except (RuntimeError, MemoryError, ValueError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or re.search(NO_MEMORY, str(error)):
            raise UserError(
                "Out of memory; any checkpoint saved before is intact. Split each batch further with:\n"
                f"  {resume_command} data.micro_batches={2 * data.micro_batches}"
            ) from error
        if re.search(LOST_RANK, str(error)):
            raise UserError("Another rank has died, or its machine cannot be reached.") from error
        if re.search(BAD_SETTING, str(error)):
            raise UserError(f"{first_line(error)}.") from error
        raise
