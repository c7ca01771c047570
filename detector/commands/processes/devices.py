"""The `trainer.*` keys that choose the devices of `train` and `evaluate`."""

import os
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from detector.cluster import Layout, launched_layout
from detector.commands.processes.group import Processes
from detector.errors import UserError
from detector.hardware import best_device, gpu_count

IMAGES_TO_SCORE_PER_GPU = 2500  # for fewer, starting another process takes longer than scoring them


@dataclass(frozen=True)
class Devices:
    """These keys mean what they do in Lightning, except that `devices=auto` may leave GPUs unused."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: int | list[int] | str = "auto"
    num_nodes: Annotated[int, Meta(ge=1)] = 1

    @property
    def device_type(self) -> str:
        """One of "cuda", "mps" and "cpu"."""
        if self.accelerator not in ("auto", "gpu"):
            return self.accelerator
        best = best_device().type
        if self.accelerator == "gpu" and best == "cpu":
            raise UserError("trainer.accelerator=gpu, but PyTorch finds no GPU here.")
        return best

    @property
    def available(self) -> int:
        """The number of devices of that type on this machine."""
        return max(gpu_count(), 1) if self.device_type == "cuda" else 1

    def processes(self) -> Processes:
        """Return the job's ranks, as far as a launcher or `num_nodes` has decided them already."""
        layout = launched_layout()
        if layout.launcher is None and self.num_nodes > 1:  # the user starts the command on each machine
            if not os.environ.keys() >= {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"}:
                raise UserError(f"trainer.num_nodes={self.num_nodes} needs a launcher. Use torchrun or srun.")
            layout = Layout(None, self.num_nodes, len(self.indices(layout) or ()), int(os.environ["NODE_RANK"]))
        return Processes(layout)

    def indices(self, layout: Layout) -> list[int] | None:
        """Return this machine's devices as the user or the launcher has fixed them, or None if a rule may choose."""
        if self.devices == "auto":
            if layout.launcher:
                return list(range(layout.per_node))
            return list(range(self.available)) if self.num_nodes > 1 else None
        indices = self._named()
        if layout.launcher and len(indices) != layout.per_node:
            raise UserError(
                f"trainer.devices={self.devices}, but {layout.launcher} has started {layout.per_node} ranks on each "
                "machine. Set trainer.devices=auto."
            )
        return indices

    def _named(self) -> list[int]:
        words = str(self.devices).strip("[]").split(",")
        if words == ["-1"]:
            return list(range(self.available))
        numbers = [int(word) for word in words if word.strip().isdecimal()]
        is_count = len(words) == 1 and not isinstance(self.devices, list)
        indices = list(range(numbers[0])) if numbers and is_count else numbers
        if not indices or len(numbers) < len(list(filter(None, words))):
            raise UserError(f"trainer.devices={self.devices} is neither a number of devices nor a list such as [0,2].")
        return indices


def start_evaluating(processes: Processes, wanted: Devices, images: int) -> str | None:
    """Start a process for each device that is to score some of the `images`.

    Returns:
        This process's device, such as "cuda:1". None leaves the choice to the model's loader.
    """
    indices = wanted.indices(processes.layout)
    if indices is None:
        indices = list(range(min(wanted.available, max(images // IMAGES_TO_SCORE_PER_GPU, 1))))
    device_type = wanted.device_type
    if device_type != "cpu" and max(indices) >= wanted.available:
        raise UserError(f"This job needs GPU {max(indices)}, counted from 0, but PyTorch finds {wanted.available}.")
    processes.start(len(indices))
    if device_type == "cuda":
        return f"cuda:{indices[processes.layout.local_rank]}"
    return None if wanted.accelerator == "auto" and processes.count == 1 else device_type
