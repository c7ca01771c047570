"""Estimates how many images a device can train on at once."""

from copy import deepcopy

import torch
from torch import Tensor

from detector.hardware import available_memory
from detector.model.network import Network

PROBE_SIDE = 64  # pixels
HEADROOM = 1.6  # for the activations' gradients, workspace and fragmentation, on top of what is saved for backward
STATE_BYTES = 16  # for each parameter: its gradient, two moments and the EMA


def images_that_fit(network: Network, pixels: int, dtype: torch.dtype, device: torch.device, local_ranks: int) -> int:
    """Measure what a tiny batch saves for the backward pass, and scale that up.

    Args:
        network: It is not changed.
        pixels: The height times the width of the largest input.
        dtype: The precision of the activations.
        device: The device that will train.
        local_ranks: The number of processes that share this machine's memory.
    """
    probe = deepcopy(network).cpu()
    per_probe_image = _saved_bytes(probe, images=2) - _saved_bytes(probe, images=1)
    per_image = per_probe_image * (pixels / PROBE_SIDE**2) * (dtype.itemsize / torch.float32.itemsize)
    free = free_memory(device, local_ranks) - STATE_BYTES * sum(parameter.numel() for parameter in network.parameters())
    return max(int(free / (HEADROOM * per_image)), 1)


def free_memory(device: torch.device, local_ranks: int) -> int:
    """Return the bytes that one rank may take."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return available_memory() // 2 // local_ranks  # half, so that the machine stays usable


def _saved_bytes(network: Network, images: int) -> int:
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor  # kept alive, so that no address is used twice

    with torch.autograd.graph.saved_tensors_hooks(note, lambda packed: packed), torch.enable_grad():
        logits = network(torch.zeros(images, PROBE_SIDE, PROBE_SIDE, 3))
    loss_bytes = 4 * logits.nbytes
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values()) + loss_bytes
