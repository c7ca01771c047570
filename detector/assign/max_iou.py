"""MaxIoU assignment: each prior is ignored, is background, or is a positive for one box."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from detector.assign.contest import reserve
from detector.assign.matrix import Measure, OverlapMatrix, Pairs
from detector.assign.overlaps import best_overlap, inside, is_background
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale
from detector.boxes.iou import broadcast_iou, centre_and_size, pairwise_iof
from detector.boxes.padded import NO_LABEL, PaddedBoxes
from detector.boxes.priors import Priors

IGNORED, BACKGROUND = -1, 0
EXCLUDED = -1.0  # the overlap of a prior that lies in an ignore box


class Assignment(NamedTuple):
    """The result of an assignment. Each tensor has one entry for each prior: [P], or [B, P] for a batch."""

    gt_inds: Tensor  # IGNORED, BACKGROUND, or k + 1 for box k
    max_overlaps: Tensor  # the prior's best IoU with any box
    labels: Tensor  # the box's class on positives, -1 elsewhere


@dataclass
class MaxIoUAssigner:
    """Assign priors to boxes by IoU, as in Faster R-CNN and RetinaNet.

    1. Every prior starts ignored.
    2. One whose best IoU is below `neg_iou_thr`, or within it if that is a pair `[low, high)`, is background.
    3. One whose best IoU is at least `pos_iou_thr` goes to that box.
    4. With `match_low_quality`, each box also takes its best prior if that IoU is at least `min_pos_iou`, and with
       `gt_max_assign_all` every prior that ties with it.

    Attributes:
        ignore_iof_thr: If positive, priors that overlap an ignore box by more than this stay ignored.
        ignore_wrt_candidates: Whether that overlap is a fraction of the prior's area, or else of the ignore box's.
        conflicts: Which of two boxes keeps a prior in step 4. With "by_iou" the higher IoU does, the other box
            takes its best free prior, and the order of the boxes changes nothing. With "last_wins" the later box
            does, as in MMDetection.
    """

    pos_iou_thr: float = 0.5
    neg_iou_thr: float | tuple[float, float] = 0.4
    min_pos_iou: float = 0.0
    match_low_quality: bool = True
    gt_max_assign_all: bool = True
    ignore_iof_thr: float = -1
    ignore_wrt_candidates: bool = True
    conflicts: Literal["by_iou", "last_wins"] = "by_iou"

    def __post_init__(self) -> None:
        if self.conflicts not in ("by_iou", "last_wins"):
            raise ValueError(f"conflicts must be 'by_iou' or 'last_wins', not {self.conflicts!r}")
        if not isinstance(self.neg_iou_thr, Real):
            low, high = self.neg_iou_thr  # type: ignore[misc]
            self.neg_iou_thr = (low, high)

    @torch.no_grad()
    def assign(
        self, priors: Tensor, gt_boxes: Tensor, gt_labels: Tensor | None = None, ignore_boxes: Tensor | None = None
    ) -> Assignment:
        """Assign priors to the boxes of one image, or of a batch.

        For a batch, give the boxes, labels and ignore boxes a leading dimension, and pad them with zeros. A row of four
        zeros then counts as no box. The priors may have that dimension too.

        Args:
            priors: [P, 4] xyxy boxes.
            gt_boxes: [G, 4] xyxy ground-truth boxes.
            gt_labels: [G] their classes.
            ignore_boxes: [R, 4] xyxy regions, such as crowds. They are used only with a positive `ignore_iof_thr`.
        """
        if gt_boxes.ndim == 3:
            return self._assign_boxes(priors, gt_boxes, gt_labels, ignore_boxes, valid=gt_boxes.any(dim=-1))
        boxes = gt_boxes.reshape(-1, 4)[None]
        labels, regions = (None if part is None else part[None] for part in (gt_labels, ignore_boxes))
        valid = torch.ones_like(boxes[..., 0], dtype=torch.bool)
        return _single_image(self._assign_boxes(priors, boxes, labels, regions, valid))

    @torch.no_grad()
    def assign_wrt_overlaps(self, overlaps: Tensor, gt_labels: Tensor | None = None) -> Assignment:
        """Assign priors by a precomputed measure of overlap.

        Args:
            overlaps: [G, P] the overlap of each box with each prior. Ties go to the lower row.
            gt_labels: [G] the boxes' classes.
        """

        def measure(image: Tensor, box: Tensor, prior: Tensor) -> Tensor:
            return overlaps[box, prior].to(_at_least_fp32(overlaps))

        rows = torch.arange(len(overlaps), device=overlaps.device)[None]
        gt_inds, best = self._steps(measure, rows, torch.ones_like(rows, dtype=torch.bool), overlaps.shape[1])
        return _single_image(_labelled(gt_inds, best, None if gt_labels is None else gt_labels[None]))

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        """Assign the boxes of a batch to priors, in place of the label encoder. See `Assigner.positives`.

        A prior is a candidate for a box only if its decoded centre can reach the box's centre.
        """
        priors = Priors.of(scales, height, width, truth.boxes.device)
        anchors, reach = priors.boxes(), priors.spans[:, 0] / 2
        (x, y), (prior_x, prior_y) = centre_and_size(truth.boxes)[0].unbind(-1), priors.centres.unbind(-1)

        def measure(image: Tensor, box: Tensor, prior: Tensor) -> Tensor:
            away = torch.maximum((x[image, box] - prior_x[prior]).abs_(), (y[image, box] - prior_y[prior]).abs_())
            return broadcast_iou(truth.boxes[image, box], anchors[prior]).mul_(away.le_(reach[prior]))

        gt_inds, _ = self._steps(measure, self._order(truth), truth.valid, len(anchors))
        image, prior = (gt_inds > BACKGROUND).nonzero(as_tuple=True)
        return Positives(image, prior, gt_inds[image, prior] - 1)

    def _assign_boxes(
        self, priors: Tensor, boxes: Tensor, labels: Tensor | None, regions: Tensor | None, valid: Tensor
    ) -> Assignment:
        dtype = torch.promote_types(_at_least_fp32(priors), boxes.dtype)
        priors, boxes = priors.to(dtype).expand(len(boxes), -1, -1), boxes.to(dtype)
        count, excluded = priors.shape[1], None
        if self.ignore_iof_thr > 0 and regions is not None and regions.numel():
            overlap = inside if self.ignore_wrt_candidates else pairwise_iof
            excluded = best_overlap(regions.to(dtype), priors, overlap) > self.ignore_iof_thr

        def measure(image: Tensor, box: Tensor, prior: Tensor) -> Tensor:
            overlaps = broadcast_iou(boxes[image, box], priors[image, prior])
            return overlaps if excluded is None else overlaps.masked_fill_(excluded[image, prior], EXCLUDED)

        order = self._order(PaddedBoxes(boxes, valid.long() if labels is None else labels))
        return _labelled(*self._steps(measure, order, valid, count), labels)

    def _order(self, truth: PaddedBoxes) -> Tensor:
        """Return [B, G] indices that put the boxes in the order in which ties are broken."""
        if self.conflicts == "by_iou":
            return truth.canonical_order()
        return torch.arange(truth.boxes.shape[1], device=truth.boxes.device).expand(len(truth.boxes), -1)

    def _steps(self, measure: Measure, order: Tensor, valid: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Run the four steps on `count` priors and the [B, G] `valid` boxes. Return `gt_inds` and `max_overlaps`."""
        gt_inds = order.new_full((len(order), count), BACKGROUND)
        if not (count and valid.any()):
            return gt_inds, gt_inds.float()
        order = order.gather(1, (~valid).gather(1, order).argsort(dim=1, stable=True))  # the padding goes last
        matrix = OverlapMatrix(measure, order, count, self.pos_iou_thr)
        has_boxes = valid.any(dim=1, keepdim=True)
        gt_inds.masked_fill_(~is_background(matrix.best, self.neg_iou_thr), IGNORED)
        gt_inds = (matrix.best_box + 1).where(matrix.best >= self.pos_iou_thr, gt_inds)
        if self.match_low_quality:
            self._match_low_quality(gt_inds.view(-1), matrix, valid.gather(1, order).flatten().nonzero()[:, 0])
        return gt_inds.where(has_boxes, BACKGROUND), matrix.best.where(has_boxes, 0)

    def _match_low_quality(self, gt_inds: Tensor, matrix: OverlapMatrix, rows: Tensor) -> None:
        """Run step 4 in place on the flattened `gt_inds`. Where several boxes claim a prior, the first claim wins."""
        by_iou = self.conflicts == "by_iou"
        claims = self._reservations(matrix, rows) if by_iou else matrix.best_pairs(rows.flip(0), 1, self.min_pos_iou)
        indices = torch.arange(len(claims.row), device=rows.device)
        winner = torch.full_like(gt_inds, len(indices))
        if self.gt_max_assign_all:
            for index, column in matrix.ties(claims):
                winner.scatter_reduce_(0, column, index, "amin")
        # With by_iou, a box keeps its reserved prior even where that ties with a better box's best.
        winner.scatter_reduce_(0, claims.column, indices, "amin", include_self=not by_iou)
        won = (winner < len(indices)).nonzero()[:, 0]
        gt_inds[won] = matrix.boxes[claims.row[winner[won]]] + 1

    def _reservations(self, matrix: OverlapMatrix, rows: Tensor) -> Pairs:
        """Return what `reserve` would choose from all eligible (box, prior) pairs, without listing them all.

        Nearly every box gets its best prior, so at first each box lists only that one. The boxes that get none then
        list more, until each has a prior or has no more candidates. The result is exact, since greedy matching never
        reaches the unlisted pairs of a box that has a prior.
        """
        floor = max(self.min_pos_iou, torch.finfo(torch.float32).tiny)
        requested = torch.ones_like(matrix.boxes)  # the pairs requested for each row; a row that gave fewer has no more
        pairs = matrix.best_pairs(rows, 1, floor)
        while True:
            pairs = pairs.take(pairs.row.argsort(stable=True))
            pairs = pairs.take(pairs.overlap.argsort(descending=True, stable=True))
            reserved = pairs.take(reserve(pairs.row, pairs.column))
            needs_more = (pairs.row.bincount(minlength=len(requested)) == requested).index_fill_(0, reserved.row, False)
            if not needs_more.any():
                return reserved
            # A box with as many candidates as its image has boxes is certain to get one.
            requested[needs_more] = depth = min(8 * int(requested[needs_more].max()), matrix.per_image)
            longer = matrix.best_pairs(needs_more.nonzero()[:, 0], depth, floor)
            pairs = Pairs.join([pairs.take(~needs_more[pairs.row]), longer])


def _labelled(gt_inds: Tensor, best: Tensor, labels: Tensor | None) -> Assignment:
    if labels is None:
        return Assignment(gt_inds, best, torch.full_like(gt_inds, NO_LABEL))
    return Assignment(gt_inds, best, F.pad(labels.long(), (1, 0), value=NO_LABEL).gather(1, gt_inds.clamp(min=0)))


def _single_image(batch: Assignment) -> Assignment:
    return Assignment(*(part[0] for part in batch))


def _at_least_fp32(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
