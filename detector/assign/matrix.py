"""A batch's matrix of overlaps between boxes and priors, which is never held whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from detector.assign.overlaps import piece_length

BLOCK = 128  # priors that share one remembered peak

Measure = Callable[[Tensor, Tensor, Tensor], Tensor]  # the overlaps at image, box and prior indices that broadcast


class Pairs(NamedTuple):
    """Entries of an `OverlapMatrix`. Rows and columns count on through the batch, so images never share one."""

    row: Tensor  # [N]
    column: Tensor
    overlap: Tensor

    @classmethod
    def join(cls, parts: Sequence[Pairs]) -> Pairs:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, chosen: Tensor) -> Pairs:
        return Pairs(*(part[chosen] for part in self))


class OverlapMatrix:
    """One pass finds each prior's best box, and each box's peak in every block of priors.

    Later questions about a box then measure again only the few blocks that can hold the answer.

    Attributes:
        boxes: [B * G] the box that each row stands for.
        best: [B, P] each prior's highest overlap.
        best_box: [B, P] the first box in `order` that has it, wherever it is at least `threshold`.
    """

    def __init__(self, measure: Measure, order: Tensor, count: int, threshold: float) -> None:
        """`order` is [B, G], each image's boxes in the order of its rows, and `count` is P."""
        self.measure, self.count, self.per_image, self.boxes = measure, count, order.shape[1], order.flatten()
        self.best_box = order.new_zeros(len(order), count)
        images = torch.arange(len(order), device=order.device)[:, None, None]
        bests, peaks = [], []
        length = BLOCK * piece_length(order.numel() * BLOCK, order.device)
        for priors in torch.arange(count, device=order.device).split(length):
            overlaps = measure(images, order[..., None], priors)
            bests.append(overlaps.amax(dim=1))
            image, at = (bests[-1] >= threshold).nonzero(as_tuple=True)  # argmax is slow, so only where it counts
            self.best_box[image, priors[at]] = order[image, overlaps[image, :, at].argmax(dim=1)]
            if short := -len(priors) % BLOCK:
                overlaps = F.pad(overlaps, (0, short), value=-math.inf)
            peaks.append(overlaps.view(order.numel(), -1, BLOCK).amax(dim=2))
        self.best, self.peaks = torch.cat(bests, dim=1), torch.cat(peaks, dim=1)

    def best_pairs(self, rows: Tensor, depth: int, floor: float) -> Pairs:
        """Each row's `depth` best entries that are at least `floor`: best first, and of equals the lower prior."""
        parts = []
        for chosen in rows.split(piece_length(min(depth, self.peaks.shape[1]) * BLOCK, rows.device)):
            blocks = _best_first(self.peaks[chosen], depth).sort().values
            columns, overlaps = self._blocks(chosen, blocks)
            top = _best_first(overlaps, depth)
            pairs = Pairs(chosen[:, None].expand_as(top), columns.gather(1, top), overlaps.gather(1, top))
            parts.append(pairs.take(pairs.overlap >= floor))
        return Pairs.join(parts)

    def ties(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        """Piece by piece: places in `pairs`, and the columns where that pair's row has the same overlap."""
        candidates = (self.peaks[pairs.row] >= pairs.overlap[:, None]).nonzero()
        for piece in candidates.split(piece_length(BLOCK, candidates.device)):
            place, blocks = piece[:, 0], piece[:, 1:]
            columns, overlaps = self._blocks(pairs.row[place], blocks)
            n, at = (overlaps == pairs.overlap[place, None]).nonzero(as_tuple=True)
            yield place[n], columns[n, at]

    def _blocks(self, rows: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K * BLOCK] columns and overlaps of [N] rows in their [N, K] blocks."""
        priors = (blocks[..., None] * BLOCK + torch.arange(BLOCK, device=rows.device)).flatten(1)
        images = rows[:, None] // self.per_image
        overlaps = self.measure(images, self.boxes[rows, None], priors.clamp(max=self.count - 1))
        return images * self.count + priors, overlaps.masked_fill_(priors >= self.count, -math.inf)


def _best_first(values: Tensor, depth: int) -> Tensor:
    """[N, depth] places of the highest values in each row. Unlike `topk`, it puts the first of equals first."""
    if depth == 1:
        return values.argmax(dim=1, keepdim=True)
    return values.argsort(dim=1, descending=True, stable=True)[:, :depth]
