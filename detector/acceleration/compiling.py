"""Compiles the parts of a network that gain from it, without compiling again for each input size."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.files import cache_folder
from detector.model.layers import Activation, Conv
from detector.model.network import ACTIVATIONS, ConvBlock, Network

MOST_VARIANTS = 64  # one for each number of channels; PyTorch's default of 8 is too few for a wide network


def can_compile_for_gpu() -> bool:
    """Return whether Triton can run. It builds its launchers from C, which a container for running only cannot do."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(find_spec("triton") and compiler and has_headers)


@contextmanager
def compiled(network: Network) -> Iterator[None]:
    """Train `network` through `torch.compile` within this context.

    Convolutions stay with cuDNN. What the compiler wins is in the BatchNorm and the activation after them, which it
    fuses. Those are compiled once for each number of channels, whatever the layer and the input size. A timm backbone
    has no such common block, so it is compiled whole, once for each input size.
    """
    _keep_cache()
    fused = torch.compile(_normalised_and_activated)
    replacements: dict[nn.Module, Any] = {
        block: partial(_block_forward, block, fused, layer.activation)
        for layer, block in zip(network.spec.layers, network.blocks, strict=True)
        if isinstance(layer, Conv) and isinstance(block, ConvBlock) and type(block.norm) is nn.BatchNorm2d
    }
    if network.backbone is not None and "forward" not in vars(network.backbone):  # or it has been replaced already
        replacements[network.backbone] = torch.compile(network.backbone.forward, dynamic=False)
    for module, forward in replacements.items():
        module.forward = forward
    try:
        with torch.compiler.config.patch(recompile_limit=MOST_VARIANTS):  # type: ignore[attr-defined]
            yield
    finally:
        for module in replacements:
            del module.forward


def _block_forward(block: Any, fused: Any, activation: Activation, x: Tensor) -> Tensor:
    x = block.conv(x)
    if not block.norm.training:
        return block.activation(block.norm(x))
    pixels = x.movedim(1, -1)  # in the channels-last layout, this and the flattening copy nothing
    return fused(pixels.flatten(0, 2), block.norm, activation).view(pixels.shape).movedim(-1, 1)


def _normalised_and_activated(pixels: Tensor, norm: Any, activation: Activation) -> Tensor:
    """Apply a BatchNorm2d in training mode to [N, channels] pixels. Only N depends on the input size."""
    norm.num_batches_tracked.add_(1)
    statistics = norm.running_mean, norm.running_var
    normalised = F.batch_norm(pixels, *statistics, norm.weight, norm.bias, True, norm.momentum, norm.eps)
    return ACTIVATIONS[activation]()(normalised)


def _keep_cache() -> None:
    """Move Inductor's cache out of the temporary folder, which a reboot or the end of a cluster job empties."""
    present = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if present is None or Path(present).name.startswith("torchinductor_"):  # importing PyTorch may have set its default
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "inductor")
