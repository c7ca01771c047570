"""The overlaps of many boxes with many priors, computed in chunks that fit the processor's cache."""

from collections.abc import Callable

import torch
from torch import Tensor

from detector.boxes.iou import area, broadcast_iou, centre_and_size, pairwise_iof, pairwise_iou

Overlap = Callable[[Tensor, Tensor], Tensor]  # [B, G, 4], [B or 1, P, 4] -> [B, G, P]

RUN = 64  # the number of consecutive priors that are ruled out together
FEW_BOXES = 32  # up to this many in an image, comparing every pair is quicker than ruling pairs out


def chunk_length(width: int, device: torch.device) -> int:
    """Return how many rows of `width` overlaps to compute at once: enough to fill a CPU's cache or keep a GPU busy."""
    return max(1, (2**17 if device.type == "cpu" else 2**25) // max(width, 1))


def inside(boxes: Tensor, priors: Tensor) -> Tensor:
    """Return [B, G, P]: the fraction of each of [B, P, 4] priors that lies inside each of [B, G, 4] boxes."""
    return pairwise_iof(priors, boxes).mT


def best_overlap(boxes: Tensor, priors: Tensor, overlap: Overlap = pairwise_iou) -> Tensor:
    """Return [B, P]: the highest overlap of each of [B or 1, P, 4] priors with its image's [B, G, 4] boxes."""
    if boxes.shape[1] == 0:
        return priors.new_zeros(len(boxes), priors.shape[1])
    if torch.compiler.is_compiling():  # the compiler fuses the reduction, so it needs no chunks
        return overlap(boxes, priors).amax(dim=1)
    chunks = priors.split(chunk_length(boxes.shape[0] * boxes.shape[1], boxes.device), dim=1)
    return torch.cat([overlap(boxes, chunk).amax(dim=1) for chunk in chunks], dim=1)


def best_iou_from(boxes: Tensor, priors: Tensor, threshold: float) -> Tensor:
    """Return a faster `best_overlap`, which is exact from `threshold` up and may be too low below it.

    Consecutive priors lie close together, so most boxes can be ruled out for a whole run of priors at once. This is
    done only on a CPU. The number of pairs that remain depends on the data, which would make a GPU wait for the host
    and would break a compiled graph.

    Args:
        boxes: [B, G, 4] xyxy pixels.
        priors: [B, P, 4] xyxy pixels.
        threshold: The least IoU that must be exact.
    """
    if boxes.shape[1] <= FEW_BOXES or boxes.device.type != "cpu" or torch.compiler.is_compiling():
        return best_overlap(boxes, priors)
    count = priors.shape[1]
    padded = torch.cat([priors, priors[:, -1:].expand(-1, -count % RUN, -1)], dim=1)
    runs = padded.movedim(-1, 0).contiguous().unflatten(-1, (-1, RUN))  # [4, B, runs, RUN]
    image, run, box = _may_reach(runs.movedim(0, -1), boxes, threshold).nonzero(as_tuple=True)
    rows, runs = image * runs.shape[2] + run, runs.flatten(1, 2)
    best, length = torch.zeros_like(runs[0]), chunk_length(RUN, boxes.device)
    for chosen, near in zip(rows.split(length), boxes[image, box].split(length), strict=True):
        overlaps = broadcast_iou(near[:, None], runs.index_select(1, chosen).movedim(0, -1))
        best.scatter_reduce_(0, chosen[:, None].expand_as(overlaps), overlaps, "amax")
    return best.view(len(priors), -1)[:, :count]


def _may_reach(runs: Tensor, boxes: Tensor, threshold: float) -> Tensor:
    """Return [B, K, G] bool, false where no prior of [B, K, RUN, 4] runs can have that IoU with a box of [B, G, 4].

    To reach an IoU of `threshold`, a prior's area must be within a factor of 1 / `threshold` of the box's. Its centre
    is furthest from the box's when it is longer by that factor and one of its edges lies on the box's.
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
    """Mark the priors whose `best` overlap is below `threshold`, or within it if that is a pair `[low, high)`."""
    low, high = threshold if isinstance(threshold, tuple) else (0.0, threshold)
    return (best >= low) & (best < high)
