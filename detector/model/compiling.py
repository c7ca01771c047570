"""`torch.compile`, once for all input sizes."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._triton import has_triton

from detector.model.network import Network
from detector.model.spec import GRID


def can_compile_for_gpu() -> bool:
    """Triton builds its launchers from C, which an image made only for running cannot do."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return has_triton() and bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()


def compiled(network: Network, many_sizes: bool) -> Callable[[Tensor], Tensor]:
    """The sides enter the graph as counts of coarse cells, so the compiler knows that every stride divides them."""
    of_cells = torch.compile(lambda cells: network(cells.flatten(3, 4).flatten(1, 2)))

    def forward(images: Tensor) -> Tensor:
        cells = images.unflatten(2, (-1, GRID)).unflatten(1, (-1, GRID))
        if many_sizes:
            torch._dynamo.maybe_mark_dynamic(cells, (1, 3))
        return of_cells(cells)

    return forward
