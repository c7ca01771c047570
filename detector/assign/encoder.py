"""YOLOv3's label encoder. Where two boxes want one prior, the better fit gets it instead of the later box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from detector.assign.contest import add_unreserved, reserve
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale, shape_iou
from detector.boxes.iou import centre_and_size
from detector.boxes.padded import PaddedBoxes

# The 2x2 cells nearest to a box's centre, as steps from its own cell: that cell, the two beside it, the diagonal one.
STEPS = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
DIAGONAL = 3


@dataclass(frozen=True)
class LabelEncoder:
    """Each box reserves the best-fitting free anchor, of any scale, in the cell that holds its centre.

    A box's fit to an anchor is their IoU when they have the same centre.

    Attributes:
        extra_iou: Unreserved anchors that fit a box better than this become positives for it too, in those of the three
            nearest cells that can reach its centre. None gives one positive for each box, as in the paper.
    """

    extra_iou: float | None = None

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        """Assign the boxes of a batch to priors. See `Assigner.positives`."""
        order = truth.canonical_order()
        image, position = truth.valid.gather(1, order).nonzero(as_tuple=True)
        box = order[image, position]
        centres, sizes = centre_and_size(truth.boxes[image, box])
        candidates, reachable, prior_count = _candidate_priors(centres, scales, height, width)  # [N, A, 4]
        anchors = np.concatenate([scale.anchors for scale in scales])
        fits = torch.from_numpy(shape_iou(sizes.double().numpy(), anchors))  # [N, A]

        # A (box, prior) pair is a flat index into [N, A, 4]. Equal fits keep the order of the boxes.
        ranked = fits.flatten().argsort(descending=True, stable=True) * len(STEPS)
        # A box tries every anchor of its own cell before any neighbour's.
        pairs = torch.cat([ranked, (ranked[:, None] + torch.arange(1, len(STEPS))).flatten()])
        pairs = pairs.masked_select(reachable.take(pairs))
        row = pairs // (len(anchors) * len(STEPS))
        prior = (candidates + image[:, None, None] * prior_count).take(pairs)  # unique across the batch
        chosen = reserve(row, prior)
        if self.extra_iou is not None:
            wanted = (fits > self.extra_iou)[..., None] & (torch.arange(len(STEPS)) != DIAGONAL)
            chosen = add_unreserved(prior, chosen, wanted.take(pairs))
        row, pairs = row[chosen], pairs[chosen]
        return Positives(image[row], candidates.take(pairs), box[row])


def _candidate_priors(
    centres: torch.Tensor, scales: Sequence[Scale], height: int, width: int
) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Find the priors that each of [N, 2] box centres may be assigned to.

    Returns:
        [N, A, 4] prior indices, by anchor and by cell in `STEPS`; [N, A, 4] bool, whether each prior can reach the
        centre; and the number of priors in an image.
    """
    candidates, reachable, start = [], [], 0
    for scale in scales:
        grid, count = torch.tensor([width, height]) // scale.stride, len(scale.anchors)
        position = centres[:, None] / scale.stride
        own = torch.minimum(position.long().clamp(min=0), grid - 1)  # a centre on the far edge falls in the last cell
        cells = own + STEPS * torch.where(position - own < 0.5, -1, 1)  # [N, 4, 2]
        near = (position - cells - 0.5).abs() < scale.scale_x_y / 2
        within = (near & (cells >= 0) & (cells < grid) | (STEPS == 0)).all(dim=-1)
        first = start + (cells[..., 1] * grid[0] + cells[..., 0]) * count
        candidates.append(first[:, None] + torch.arange(count)[:, None])
        reachable.append(within[:, None].expand(-1, count, -1))
        start += int(grid.prod()) * count
    return torch.cat(candidates, dim=1), torch.cat(reachable, dim=1), start
