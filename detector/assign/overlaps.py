"""Overlaps of many boxes with many priors, a cache-sized piece at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from detector.boxes.iou import pairwise_iof, pairwise_iou

Overlap = Callable[[Tensor, Tensor], Tensor]  # [B, G, 4], [B or 1, P, 4] -> [B, G, P]


def piece_length(width: int, device: torch.device) -> int:
    """How many rows of `width` overlaps to compute at once: what a CPU's cache holds, or what keeps a GPU busy."""
    return max(1, (2**18 if device.type == "cpu" else 2**25) // max(width, 1))


def inside(boxes: Tensor, priors: Tensor) -> Tensor:
    """The `Overlap` that gives the share of each prior that lies in each box."""
    return pairwise_iof(priors, boxes).mT


def best_overlap(boxes: Tensor, priors: Tensor, overlap: Overlap = pairwise_iou) -> Tensor:
    """[B, P] each prior's highest overlap with a box of its own image, from [B, G, 4] and [B or 1, P, 4]."""
    if boxes.shape[1] == 0:
        return priors.new_zeros(len(boxes), priors.shape[1])
    if torch.compiler.is_compiling():  # the compiler fuses the reduction, so there is no temporary to bound
        return overlap(boxes, priors).amax(dim=1)
    pieces = priors.split(piece_length(boxes.shape[0] * boxes.shape[1], boxes.device), dim=1)
    return torch.cat([overlap(boxes, piece).amax(dim=1) for piece in pieces], dim=1)


def is_background(best: Tensor, threshold: float | tuple[float, float]) -> Tensor:
    """Step 2 of MaxIoU: the best overlap is below `threshold`, or within `[low, high)`."""
    low, high = threshold if isinstance(threshold, tuple) else (0.0, threshold)
    return (best >= low) & (best < high)
