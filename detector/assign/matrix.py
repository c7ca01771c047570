"""The overlaps between the boxes and the priors of a batch, computed in chunks and never held in memory whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from detector.assign.overlaps import chunk_length

BLOCK = 128  # the number of priors in a block

# Takes indices of images, boxes and priors, which broadcast together, and returns their overlaps.
Measure = Callable[[Tensor, Tensor, Tensor], Tensor]


class Pairs(NamedTuple):
    """Entries of an `OverlapMatrix`. Rows and columns are numbered through the whole batch, image after image."""

    row: Tensor  # [N]
    column: Tensor
    overlap: Tensor

    @classmethod
    def join(cls, parts: Sequence[Pairs]) -> Pairs:
        """Concatenate several lists of entries."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, chosen: Tensor) -> Pairs:
        """Return the entries that the indices or the mask `chosen` select."""
        return Pairs(*(part[chosen] for part in self))


class OverlapMatrix:
    """A matrix with a row for each box and a column for each prior, of which only summaries are stored.

    One pass finds each prior's best box, and each box's highest overlap (its peak) in every block of priors. A later
    query about a box recomputes only the few blocks whose peaks show that they can hold the answer.

    Attributes:
        boxes: [B * G] the index, within its image, of each row's box.
        best: [B, P] each prior's highest overlap.
        best_box: [B, P] the first box in `order` that has that overlap, wherever it is at least `threshold`.
    """

    def __init__(self, measure: Measure, order: Tensor, count: int, threshold: float) -> None:
        """Make the pass over all boxes and priors.

        Args:
            measure: Computes the overlaps.
            order: [B, G] the indices of each image's boxes, in the order of its rows.
            count: P, the number of priors in an image.
            threshold: The least overlap for which `best_box` is needed.
        """
        self.measure, self.count, self.per_image, self.boxes = measure, count, order.shape[1], order.flatten()
        self.best_box = order.new_zeros(len(order), count)
        images = torch.arange(len(order), device=order.device)[:, None, None]
        bests, peaks = [], []
        length = BLOCK * chunk_length(order.numel() * BLOCK, order.device)
        for priors in torch.arange(count, device=order.device).split(length):
            overlaps = measure(images, order[..., None], priors)
            bests.append(overlaps.amax(dim=1))
            image, at = (bests[-1] >= threshold).nonzero(as_tuple=True)  # argmax is slow, so it runs only on these
            self.best_box[image, priors[at]] = order[image, overlaps[image, :, at].argmax(dim=1)]
            if padding := -len(priors) % BLOCK:
                overlaps = F.pad(overlaps, (0, padding), value=-math.inf)
            peaks.append(overlaps.view(order.numel(), -1, BLOCK).amax(dim=2))
        self.best, self.peaks = torch.cat(bests, dim=1), torch.cat(peaks, dim=1)

    def best_pairs(self, rows: Tensor, depth: int, floor: float) -> Pairs:
        """Return each row's `depth` best entries of at least `floor`, best first. Ties go to the lower prior."""
        parts = []
        for chosen in rows.split(chunk_length(min(depth, self.peaks.shape[1]) * BLOCK, rows.device)):
            blocks = _best_first(self.peaks[chosen], depth).sort().values
            columns, overlaps = self._blocks(chosen, blocks)
            top = _best_first(overlaps, depth)
            pairs = Pairs(chosen[:, None].expand_as(top), columns.gather(1, top), overlaps.gather(1, top))
            parts.append(pairs.take(pairs.overlap >= floor))
        return Pairs.join(parts)

    def ties(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        """Find the priors that overlap the box of each pair exactly as much as the pair's own prior does.

        Yields:
            Chunks of two [N] tensors: indices into `pairs`, and the columns that tie with them.
        """
        candidates = (self.peaks[pairs.row] >= pairs.overlap[:, None]).nonzero()
        for chunk in candidates.split(chunk_length(BLOCK, candidates.device)):
            index, blocks = chunk[:, 0], chunk[:, 1:]
            columns, overlaps = self._blocks(pairs.row[index], blocks)
            n, at = (overlaps == pairs.overlap[index, None]).nonzero(as_tuple=True)
            yield index[n], columns[n, at]

    def _blocks(self, rows: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [N, K * BLOCK] columns and overlaps of [N] rows in their [N, K] blocks."""
        priors = (blocks[..., None] * BLOCK + torch.arange(BLOCK, device=rows.device)).flatten(1)
        images = rows[:, None] // self.per_image
        overlaps = self.measure(images, self.boxes[rows, None], priors.clamp(max=self.count - 1))
        return images * self.count + priors, overlaps.masked_fill_(priors >= self.count, -math.inf)


def _best_first(values: Tensor, depth: int) -> Tensor:
    """Return the [N, depth] indices of each row's highest values. Unlike `topk`, it keeps ties in order."""
    if depth == 1:
        return values.argmax(dim=1, keepdim=True)
    return values.argsort(dim=1, descending=True, stable=True)[:, :depth]
