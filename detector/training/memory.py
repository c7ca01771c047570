"""How many images a device can train on at once."""

from copy import deepcopy

import psutil
import torch
from torch import Tensor

from detector.model.network import Network

PROBE = 64  # pixels a side
HEADROOM = 1.6  # gradients of the activations, workspace and fragmentation, on top of what is saved for backward
STATE_BYTES = 16  # per parameter: its gradient, two moments and the average


def free_memory(device: torch.device, local_ranks: int) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available // 2 // local_ranks  # leave the rest of the machine usable


def images_that_fit(network: Network, pixels: int, dtype: torch.dtype, free: int) -> int:
    """Measure what a tiny batch saves for backward, which grows with the pixels, and scale that up."""
    probe = deepcopy(network).cpu()

    def saved_bytes(images: int) -> int:
        sizes: dict[int, Tensor] = {}

        def note(tensor: Tensor) -> None:
            sizes[tensor.untyped_storage().data_ptr()] = tensor  # kept alive, so that no address is used twice

        with torch.autograd.graph.saved_tensors_hooks(note, lambda _: _), torch.enable_grad():
            logits = probe(torch.zeros(images, PROBE, PROBE, 3))
        return sum(tensor.untyped_storage().nbytes() for tensor in sizes.values()) + 4 * logits.nbytes

    per_image = (saved_bytes(2) - saved_bytes(1)) * pixels / PROBE**2 * dtype.itemsize / 4
    free -= STATE_BYTES * sum(parameter.numel() for parameter in network.parameters())
    return max(int(free / (HEADROOM * per_image)), 1)
