"""The processes among which `evaluate` divides the images: one for each device, started by Lightning Fabric."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from msgspec import Meta

from detector.errors import UserError
from detector.hardware import best_device, cores

if TYPE_CHECKING:
    from lightning.fabric import Fabric

T = TypeVar("T")


@dataclass(frozen=True)
class Devices:
    """The `trainer.*` keys of `evaluate`, which mean what they do in Lightning."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: int | list[int] | Literal["auto"] = "auto"
    num_nodes: Annotated[int, Meta(ge=1)] = 1


@dataclass(frozen=True)
class Processes:
    """This process's view of the job.

    Attributes:
        device: the device to run on, such as "cuda:1". None leaves the choice to the model's loader.
        fabric: the connection to the other processes, or None if there are none.
    """

    device: str | None = None
    fabric: Fabric | None = None

    @property
    def rank(self) -> int:
        return self.fabric.global_rank if self.fabric else 0

    @property
    def count(self) -> int:
        return self.fabric.world_size if self.fabric else 1

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in the order of their ranks."""
        if self.fabric is None:
            return [value]
        # `all_gather` takes only tensors of one shape, whereas `broadcast` takes any object.
        return [self.fabric.broadcast(value, src=rank) for rank in range(self.count)]

    def run_on_first(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0 and return its result everywhere. If it fails, all ranks end and rank 0 says why."""
        if self.fabric is None:
            return work()
        outcome: T | Exception | None = None
        if self.rank == 0:
            try:
                outcome = work()
            except (UserError, OSError) as error:
                outcome = error
        result = self.fabric.broadcast(outcome)
        if isinstance(result, Exception):
            raise result if self.rank == 0 else SystemExit(1)
        return result  # type: ignore[return-value]


def start_processes(wanted: Devices) -> Processes:
    """Start a process for each device, or join those that torchrun or SLURM has started.

    Lightning takes seconds to import, so a job on one device does without it.
    """
    import torch

    accelerator = wanted.accelerator if wanted.accelerator not in ("auto", "gpu") else best_device().type
    if wanted.accelerator == "gpu" and accelerator == "cpu":
        raise UserError("trainer.accelerator=gpu, but PyTorch finds no GPU here.")
    devices = wanted.devices
    if devices in ("auto", -1):
        devices = max(torch.cuda.device_count(), 1) if accelerator == "cuda" else 1
    assert not isinstance(devices, str)
    count = len(devices) if isinstance(devices, list) else devices
    if count != 1 or wanted.num_nodes > 1 or _started_by_a_launcher() > 1:
        return _launch(wanted, accelerator, devices)
    if accelerator == "cuda" and isinstance(devices, list):
        return Processes(f"cuda:{devices[0]}")
    return Processes(None if wanted.accelerator == "auto" else accelerator)


def _started_by_a_launcher() -> int:
    """Return how many processes torchrun or SLURM has started, or 0 if neither started this one."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return int(os.environ["WORLD_SIZE"])
    if os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive"):  # Lightning's sign of an interactive shell
        return 0
    return int(os.environ.get("SLURM_NTASKS", 0))


def _launch(wanted: Devices, accelerator: str, devices: int | list[int]) -> Processes:
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    nodes, environment = wanted.num_nodes, None
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun knows the shape of the job, so the user need not repeat it
        on_this_node = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = _started_by_a_launcher() // on_this_node
        devices = on_this_node if wanted.devices == "auto" else devices
    elif _started_by_a_launcher() == 1:  # SLURM has started one task, so the other processes are ours to start
        environment = LightningEnvironment()
    threads = max(cores() // max(len(devices) if isinstance(devices, list) else devices, 1), 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    try:
        fabric = Fabric(accelerator=accelerator, strategy="ddp", devices=devices, num_nodes=nodes, plugins=environment)
        fabric.launch()
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"The trainer.* keys do not work here: {str(error).splitlines()[0]}") from error
    return Processes(str(fabric.device), fabric)
