"""YOLOv3's label encoder. Where two boxes want one prior, the better fit gets it instead of the later box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from detector.assign.contest import add_unreserved, reserve
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale, shape_iou
from detector.boxes.iou import centre_and_size
from detector.boxes.padded import PaddedBoxes

# The 2x2 cells nearest to a box's centre, as steps from its own cell: that cell, the two beside it, the diagonal one.
STEPS = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
DIAGONAL = 3
WIDE_REACH = 0.9  # of the range that a prior can reach. At its very edge, the sigmoid would have to saturate


@dataclass(frozen=True)
class LabelEncoder:
    """Each box reserves the best-fitting free anchor, of any scale, in the cell that holds its centre.

    A box's fit to an anchor is their IoU when they have the same centre.

    Attributes:
        extra_iou: Unreserved anchors that fit a box better than this become positives for it too, in those of the three
            nearest cells that can reach its centre. Where `scale_x_y` is above 2, they also do in any other cell that
            lies inside the box and reaches its centre. None gives one positive for each box, as in the paper.
    """

    extra_iou: float | None = None

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        """Assign the boxes of a batch to priors. See `Assigner.positives`."""
        order = truth.canonical_order()
        image, position = truth.valid.gather(1, order).nonzero(as_tuple=True)
        box = order[image, position]
        centres, sizes = centre_and_size(truth.boxes[image, box])
        steps = _steps(scales)
        candidates, reachable, spare, prior_count = _candidate_priors(centres, sizes, steps, scales, height, width)
        anchors = np.concatenate([scale.anchors for scale in scales])
        fits = torch.from_numpy(shape_iou(sizes.double().numpy(), anchors))  # [N, A]

        # A (box, prior) pair is a flat index into [N, A, S]. Equal fits keep the order of the boxes.
        ranked = fits.flatten().argsort(descending=True, stable=True) * len(steps)
        # A box tries every anchor of its own cell before any neighbour's.
        pairs = torch.cat([ranked, (ranked[:, None] + torch.arange(1, len(steps))).flatten()])
        pairs = pairs.masked_select(reachable.take(pairs))
        row = pairs // (len(anchors) * len(steps))
        prior = (candidates + image[:, None, None] * prior_count).take(pairs)  # unique across the batch
        chosen = reserve(row, prior)
        if self.extra_iou is not None:
            wanted = (fits > self.extra_iou)[..., None] & spare
            chosen = add_unreserved(prior, chosen, wanted.take(pairs))
        row, pairs = row[chosen], pairs[chosen]
        return Positives(image[row], candidates.take(pairs), box[row])


def _steps(scales: Sequence[Scale]) -> Tensor:
    """Return [S, 2] steps from a box's own cell: `STEPS`, and then any further ones that a scale reaches across."""
    widest = max(scale.scale_x_y for scale in scales)
    radius = round(WIDE_REACH * widest / 2) if widest > 2 else 0
    further = [step for step in product(range(-radius, radius + 1), repeat=2) if not set(step) <= {0, 1}]
    return torch.tensor([*STEPS.tolist(), *sorted(further, key=lambda step: math.hypot(*step))])


def _candidate_priors(
    centres: Tensor, sizes: Tensor, steps: Tensor, scales: Sequence[Scale], height: int, width: int
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Find the priors that each box may be assigned to, from the boxes' [N, 2] centres and sizes.

    Returns:
        [N, A, S] prior indices, by anchor and by cell in `steps`; [N, A, S] bool, whether the box may take each prior;
        [N, A, S] bool, whether it may do so as an extra positive too; and the number of priors in an image.
    """
    candidates, reachable, spare, start = [], [], [], 0
    step_numbers = torch.arange(len(steps))
    for scale in scales:
        grid, count = torch.tensor([width, height]) // scale.stride, len(scale.anchors)
        position = centres[:, None] / scale.stride
        own = torch.minimum(position.long().clamp(min=0), grid - 1)  # a centre on the far edge falls in the last cell
        cells = own + steps * torch.where(position - own < 0.5, -1, 1)  # [N, S, 2]
        distances = (position - cells - 0.5).abs()
        within = ((distances < scale.scale_x_y / 2) & (cells >= 0) & (cells < grid) | (steps == 0)).all(dim=-1)
        limits = (sizes[:, None] / scale.stride).clamp(max=WIDE_REACH * scale.scale_x_y) / 2
        in_wide_reach = (distances < limits).all(dim=-1) & (scale.scale_x_y > 2)
        within &= in_wide_reach | (step_numbers < len(STEPS))
        spare.append((in_wide_reach | (step_numbers < DIAGONAL))[:, None].expand(-1, count, -1))
        first = start + (cells[..., 1] * grid[0] + cells[..., 0]) * count
        candidates.append(first[:, None] + torch.arange(count)[:, None])
        reachable.append(within[:, None].expand(-1, count, -1))
        start += int(grid.prod()) * count
    return torch.cat(candidates, dim=1), torch.cat(reachable, dim=1), torch.cat(spare, dim=1), start
