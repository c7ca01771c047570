"""Overlaps of many boxes with many priors, a cache-sized piece at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from detector.boxes.iou import area, broadcast_iou, centre_and_size, pairwise_iof, pairwise_iou

Overlap = Callable[[Tensor, Tensor], Tensor]  # [B, G, 4], [B or 1, P, 4] -> [B, G, P]

RUN = 64  # neighbouring priors that are ruled out together
FEW_BOXES = 32  # up to this many in an image, comparing every pair is quicker than ruling pairs out


def piece_length(width: int, device: torch.device) -> int:
    """How many rows of `width` overlaps to compute at once: what a CPU's cache holds, or what keeps a GPU busy."""
    return max(1, (2**17 if device.type == "cpu" else 2**25) // max(width, 1))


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


def best_iou_from(boxes: Tensor, priors: Tensor, threshold: float) -> Tensor:
    """`best_overlap` of [B, G, 4] and [B, P, 4] where that reaches `threshold`, and some lower value elsewhere.

    Priors that follow each other lie close together, so most boxes can be ruled out for a whole run of them at once.
    How many are left depends on the data, which would make a GPU wait for the host and break a compiled graph.
    """
    if boxes.shape[1] <= FEW_BOXES or boxes.device.type != "cpu" or torch.compiler.is_compiling():
        return best_overlap(boxes, priors)
    count = priors.shape[1]
    padded = torch.cat([priors, priors[:, -1:].expand(-1, -count % RUN, -1)], dim=1)
    runs = padded.movedim(-1, 0).contiguous().unflatten(-1, (-1, RUN))  # [4, B, runs, RUN]
    image, run, box = _may_reach(runs.movedim(0, -1), boxes, threshold).nonzero(as_tuple=True)
    rows, runs = image * runs.shape[2] + run, runs.flatten(1, 2)
    best, length = torch.zeros_like(runs[0]), piece_length(RUN, boxes.device)
    for chosen, near in zip(rows.split(length), boxes[image, box].split(length), strict=True):
        overlaps = broadcast_iou(near[:, None], runs.index_select(1, chosen).movedim(0, -1))
        best.scatter_reduce_(0, chosen[:, None].expand_as(overlaps), overlaps, "amax")
    return best.view(len(priors), -1)[:, :count]


def _may_reach(runs: Tensor, boxes: Tensor, threshold: float) -> Tensor:
    """[B, K, G] bool, false where no prior in a run of [B, K, RUN, 4] can overlap a box of [B, G, 4] by `threshold`.

    To do so its area must be within that factor of the box's. And its centre is furthest from the box's when it is
    that factor longer and shares an end with it.
    """
    factor = 1.01 / threshold  # with room for rounding
    (centres, sizes), areas = centre_and_size(boxes), area(boxes)
    reach = sizes * (factor - 1) / 2
    lows, highs = [*(centres - reach).unbind(-1), areas / factor], [*(centres + reach).unbind(-1), areas * factor]
    possible = (areas > 0)[:, None]
    for values, low, high in zip([*centre_and_size(runs)[0].unbind(-1), area(runs)], lows, highs, strict=True):
        least, most = values.amin(dim=-1, keepdim=True), values.amax(dim=-1, keepdim=True)
        possible = possible & (least <= high.contiguous()[:, None]) & (most >= low.contiguous()[:, None])
    return possible


def is_background(best: Tensor, threshold: float | tuple[float, float]) -> Tensor:
    """Step 2 of MaxIoU: the best overlap is below `threshold`, or within `[low, high)`."""
    low, high = threshold if isinstance(threshold, tuple) else (0.0, threshold)
    return (best >= low) & (best < high)
