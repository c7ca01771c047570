"""YOLOv3's label encoder, with contested slots settled by fit instead of by file order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from detector.assign.contest import add_unreserved, reserve
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale, shape_iou
from detector.boxes.iou import centre_and_size
from detector.boxes.padded import PaddedBoxes

# The 2x2 cells nearest to a centre, as steps towards it: its own cell, the two beside it, and the diagonal one.
STEPS = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
DIAGONAL = 3


@dataclass(frozen=True)
class LabelEncoder:
    """Each box reserves the best-fitting free anchor, of any scale, in the cell of its centre.

    Attributes:
        extra_iou: unreserved anchors that fit a box better than this also answer for it, in the three nearest cells as
            far as they can reach its centre. None gives one positive per box.
    """

    extra_iou: float | None = None

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        order = truth.canonical_order()
        image, place = truth.valid.gather(1, order).nonzero(as_tuple=True)
        box = order[image, place]
        centres, sizes = centre_and_size(truth.boxes[image, box])
        slots, reachable, prior_count = _slots(centres, scales, height, width)  # [N, A, 4]
        anchors = np.concatenate([scale.anchors for scale in scales])
        fits = torch.from_numpy(shape_iou(sizes.double().numpy(), anchors))  # [N, A]

        # Each pair is a place in [N, A, 4]. The sort is stable, so equal fits keep the order of the boxes.
        ranked = fits.flatten().argsort(descending=True, stable=True) * len(STEPS)
        # A box tries every anchor of its own cell before any neighbour's.
        pairs = torch.cat([ranked, (ranked[:, None] + torch.arange(1, len(STEPS))).flatten()])
        pairs = pairs.masked_select(reachable.take(pairs))
        row = pairs // (len(anchors) * len(STEPS))
        slot = (slots + image[:, None, None] * prior_count).take(pairs)  # no two images share one
        chosen = reserve(row, slot)
        if self.extra_iou is not None:
            wanted = (fits > self.extra_iou)[..., None] & (torch.arange(len(STEPS)) != DIAGONAL)
            chosen = add_unreserved(slot, chosen, wanted.take(pairs))
        row, pairs = row[chosen], pairs[chosen]
        return Positives(image[row], slots.take(pairs), box[row])


def _slots(
    centres: torch.Tensor, scales: Sequence[Scale], height: int, width: int
) -> tuple[torch.Tensor, torch.Tensor, int]:
    """For [N, 2] centres: [N, A, 4] priors by anchor and step, whether each can reach its centre, and their number."""
    slots, reachable, start = [], [], 0
    for scale in scales:
        grid, count = torch.tensor([width, height]) // scale.stride, len(scale.anchors)
        position = centres[:, None] / scale.stride
        own = torch.minimum(position.long().clamp(min=0), grid - 1)  # a centre on the far edge falls in the last cell
        cells = own + STEPS * torch.where(position - own < 0.5, -1, 1)  # [N, 4, 2]
        near = (position - cells - 0.5).abs() < scale.scale_x_y / 2
        within = (near & (cells >= 0) & (cells < grid) | (STEPS == 0)).all(dim=-1)
        first = start + (cells[..., 1] * grid[0] + cells[..., 0]) * count
        slots.append(first[:, None] + torch.arange(count)[:, None])
        reachable.append(within[:, None].expand(-1, count, -1))
        start += int(grid.prod()) * count
    return torch.cat(slots, dim=1), torch.cat(reachable, dim=1), start
