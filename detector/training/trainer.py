"""Lightning's `Trainer`, set up for the hardware at hand."""

import inspect
import logging
import os
import warnings
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from detector.errors import UserError, nearest
from detector.hardware import best_device, cores, fast_dtype, keep_freed_memory
from detector.training.ranks import Ranks

PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: "32-true"}
# The run keeps its own clock, checkpoints and loggers, and shards its own data.
OWN = {
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "val_check_interval": 1,
    "logger": False,
    "enable_checkpointing": False,
    "use_distributed_sampler": False,
}
DEFAULTS = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


def make_trainer(options: dict[str, Any]) -> Trainer:
    """A trainer from the `trainer.*` keys. It starts no process yet."""
    _silence_lightning()
    known = inspect.signature(Trainer).parameters
    for key in options.keys() - known:
        raise UserError(f"There is no key trainer.{key}. {nearest(key, known)}")
    for key in options.keys() & {*OWN, "min_epochs", "min_steps", "max_time", "overfit_batches"}:
        raise UserError(f"The run sets trainer.{key} itself. See epochs, minutes and trainer.check_val_every_n_epoch.")
    if options.get("limit_val_batches") == 0:
        raise UserError("trainer.limit_val_batches=0 would leave the model unscored. Give 1 or more.")
    # Validation shares cached tensors with training, which inference mode would spoil for autograd.
    options = OWN | DEFAULTS | options | {"inference_mode": False}
    if options["accelerator"] in ("auto", "gpu") and best_device().type != "cpu":
        options["accelerator"] = best_device().type
    if options["accelerator"] == "cuda" and not options.get("deterministic"):
        options.setdefault("benchmark", True)  # sizes come in steps of 32, so cuDNN has only a few to try
    if options["precision"] == "auto":
        device = torch.device(options["accelerator"] if options["accelerator"] == best_device().type else "cpu")
        options["precision"] = PRECISIONS[fast_dtype(device)]
    try:
        if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun knows the shape of the job, so the user need not repeat it
            local = int(os.environ["LOCAL_WORLD_SIZE"])
            options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // local
            options["devices"] = local if options["devices"] == "auto" else options["devices"]
        elif SLURMEnvironment.detect():
            # With one task, the ranks are ours to start. Requeueing is left to the callback that knows our checkpoint.
            one_task = os.environ["SLURM_NTASKS"] == "1"
            options["plugins"] = LightningEnvironment() if one_task else SLURMEnvironment(auto_requeue=False)
        trainer = Trainer(**options)
        if isinstance(strategy := trainer.strategy, DDPStrategy):
            assert strategy.cluster_environment is not None
            assert strategy.launcher is not None
            strategy.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
            # In a notebook Lightning would fork, and refuses anything else. The job then moves to its own process.
            if options.get("strategy", "auto") in ("auto", "ddp") and not strategy.launcher.is_interactive_compatible:
                backend = None if torch.distributed.is_nccl_available() else "gloo"
                options["strategy"] = DDPStrategy(
                    process_group_backend=backend, broadcast_buffers=False, gradient_as_bucket_view=True
                )
                trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"The trainer.* keys do not work here: {str(error).splitlines()[0]}") from error
    return trainer


def join_ranks(trainer: Trainer) -> Ranks:
    """Start the other ranks, unless torchrun or SLURM has, and connect to them. `fit` then finds both done."""
    keep_freed_memory()
    if trainer.world_size > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(threads := max(cores() // trainer.num_devices, 1)))
        torch.set_num_threads(min(threads, torch.get_num_threads()))
        assert trainer.strategy.launcher is not None
        trainer.strategy.launcher.launch(lambda: None, trainer=trainer)
        trainer.strategy.setup_environment()
        # Lightning would wait for the GPU before each step to share a flag that `Ranks` already carries.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return Ranks.of_this_job()


def autocast_dtype(trainer: Trainer) -> torch.dtype:
    return next((dtype for dtype, name in PRECISIONS.items() if name == trainer.precision), torch.float32)


def _silence_lightning() -> None:
    """Its tips are about choices that are made on purpose here, such as few workers and layers kept in eval mode."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
