"""MaxIoU assignment: each prior is ignored, background, or answers for one box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from detector.assign.contest import add_unreserved, reserve
from detector.assign.overlaps import Overlap, best_overlap, inside, is_background, piece_length
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale
from detector.boxes.iou import centre_and_size, pairwise_iof, pairwise_iou
from detector.boxes.padded import NO_LABEL, PaddedBoxes
from detector.boxes.priors import Priors

IGNORED, BACKGROUND = -1, 0
EXCLUDED = -1.0  # the overlap of a prior that lies in an ignore box

# Computes the [len(boxes), len(priors)] piece of one image's overlap matrix, which is never held whole.
Piece = Callable[[Tensor, slice], Tensor]


class Assignment(NamedTuple):
    """One entry per prior: [P], or [B, P] for a batch."""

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
        ignore_iof_thr: if positive, priors that overlap an ignore box by more than this stay ignored.
        ignore_wrt_candidates: measure that overlap as a share of the prior, or else of the ignore box.
        conflicts: who keeps a prior that two boxes want in step 4. With "by_iou" the higher IoU does, the other box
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
            raise ValueError(f"conflicts is 'by_iou' or 'last_wins', not {self.conflicts!r}")
        if not isinstance(self.neg_iou_thr, Real):
            low, high = self.neg_iou_thr  # type: ignore[misc]
            self.neg_iou_thr = (low, high)

    @torch.no_grad()
    def assign(
        self, priors: Tensor, gt_boxes: Tensor, gt_labels: Tensor | None = None, ignore_boxes: Tensor | None = None
    ) -> Assignment:
        """Assign [P, 4] priors to [G, 4] boxes with [G] labels, around [R, 4] ignore boxes. All are xyxy.

        For a batch, give the boxes, labels and ignore boxes (and the priors, if they differ) a leading dimension, and
        pad them with zeros. A row of four zeros is then no box.
        """
        if gt_boxes.ndim < 3:
            return self._assign_image(priors, gt_boxes.reshape(-1, 4), gt_labels, ignore_boxes)
        images = []
        for n, (boxes, own_priors) in enumerate(zip(gt_boxes, priors.expand(len(gt_boxes), -1, -1), strict=True)):
            labels, regions = (None if part is None else part[n] for part in (gt_labels, ignore_boxes))
            images.append(self._assign_image(own_priors, boxes, labels, regions, valid=boxes.any(dim=1)))
        return Assignment(*map(torch.stack, zip(*images, strict=True)))

    @torch.no_grad()
    def assign_wrt_overlaps(self, overlaps: Tensor, gt_labels: Tensor | None = None) -> Assignment:
        """Assign by a [G, P] matrix of any measure of overlap. Ties go to the lower row."""
        rows = torch.arange(len(overlaps), device=overlaps.device)
        return self._assign(lambda boxes, priors: overlaps[boxes, priors], rows, overlaps.shape[1], gt_labels)

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        """Stand in for the label encoder. A prior counts for a box only if its decoding can reach the box's centre."""
        priors = Priors.of(scales, height, width)

        def within_reach(boxes: Tensor, columns: slice) -> Tensor:
            (x, y), (prior_x, prior_y) = centre_and_size(boxes)[0].T[..., None], priors.centres[columns].T
            return torch.maximum((x - prior_x).abs(), (y - prior_y).abs()) <= priors.spans[columns, 0] / 2

        anchors = priors.boxes()
        images = zip(truth.boxes, truth.labels, truth.valid, strict=True)
        gt_inds = torch.stack([self._assign_image(anchors, b, c, None, v, within_reach).gt_inds for b, c, v in images])
        image, prior = (gt_inds > BACKGROUND).nonzero(as_tuple=True)
        return Positives(image, prior, gt_inds[image, prior] - 1)

    def _assign_image(
        self,
        priors: Tensor,
        boxes: Tensor,
        labels: Tensor | None,
        regions: Tensor | None,
        valid: Tensor | None = None,
        eligible: Callable[[Tensor, slice], Tensor] | None = None,
    ) -> Assignment:
        dtype = torch.promote_types(torch.promote_types(priors.dtype, boxes.dtype), torch.float32)
        priors, boxes = priors.to(dtype).T.contiguous().T, boxes.to(dtype)  # each coordinate contiguous, once
        rows = torch.arange(len(boxes), device=boxes.device)
        if self.conflicts == "by_iou":
            rows = PaddedBoxes(boxes[None], (rows if labels is None else labels)[None]).canonical_order()[0]
        excluded = None
        if self.ignore_iof_thr > 0 and regions is not None and len(regions):
            overlap: Overlap = inside if self.ignore_wrt_candidates else pairwise_iof
            excluded = best_overlap(regions.to(dtype)[None], priors[None], overlap)[0] > self.ignore_iof_thr

        def piece(chosen: Tensor, columns: slice) -> Tensor:
            overlaps = pairwise_iou(boxes[chosen], priors[columns])
            if eligible:
                overlaps *= eligible(boxes[chosen], columns)
            return overlaps if excluded is None else overlaps.masked_fill_(excluded[columns], EXCLUDED)

        return self._assign(piece, rows if valid is None else rows[valid[rows]], len(priors), labels)

    def _assign(self, piece: Piece, rows: Tensor, count: int, labels: Tensor | None) -> Assignment:
        """The four steps, for the boxes `rows` in the order that breaks their ties, and `count` priors."""
        gt_inds, best = rows.new_full((count,), BACKGROUND), torch.zeros(count, device=rows.device)
        if len(rows) and count:
            gt_inds, best = self._by_threshold(piece, rows, count)
            if self.match_low_quality and self.conflicts == "by_iou":
                box, prior = self._reservations(piece, rows, count)
                gt_inds[prior] = rows[box] + 1
            elif self.match_low_quality:
                self._overwrite_in_order(gt_inds, piece, rows)
        assigned = torch.full_like(gt_inds, NO_LABEL)
        if labels is not None:
            positive = gt_inds > BACKGROUND
            assigned[positive] = labels[gt_inds[positive] - 1].long()
        return Assignment(gt_inds, best, assigned)

    def _by_threshold(self, piece: Piece, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Steps 1 to 3."""
        gt_inds, bests = rows.new_full((count,), IGNORED), []
        length = piece_length(len(rows), rows.device)
        for start in range(0, count, length):
            overlaps = piece(rows, slice(start, start + length))
            bests.append(overlaps.amax(dim=0))
            positive = (bests[-1] >= self.pos_iou_thr).nonzero()[:, 0]  # argmax is slow, so only where it counts
            gt_inds[start + positive] = rows[overlaps[:, positive].argmax(dim=0)] + 1
        best = torch.cat(bests)
        return gt_inds.masked_fill_(is_background(best, self.neg_iou_thr) & (gt_inds == IGNORED), BACKGROUND), best

    def _overwrite_in_order(self, gt_inds: Tensor, piece: Piece, rows: Tensor) -> None:
        """Step 4 for "last_wins"."""
        for chosen in rows.split(piece_length(len(gt_inds), rows.device)):
            overlaps = piece(chosen, slice(None))
            best, column = overlaps.max(dim=1, keepdim=True)
            claims = overlaps == best if self.gt_max_assign_all else torch.arange(len(gt_inds)).to(column) == column
            last = ((claims & (best >= self.min_pos_iou)) * (chosen[:, None] + 1)).amax(dim=0)
            gt_inds.copy_(last.where(last > BACKGROUND, gt_inds))

    def _reservations(self, piece: Piece, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Step 4 for "by_iou", as places in `rows` and their priors.

        Nearly every box gets its very best prior, so each lists only that one and its ties. Boxes that go without list
        more, until every box has a prior or has listed all that it may take. The walk never reaches an unlisted pair
        of a box that has a reservation, so the result is that of walking all the pairs.
        """
        waiting, depth = torch.arange(len(rows), device=rows.device), 1
        box, prior, iou = waiting[:0], waiting[:0], torch.zeros(0, device=rows.device)
        asked = torch.zeros_like(waiting)  # the depth of each box's list; a shorter list is complete
        while len(waiting):
            asked[waiting] = depth
            kept = ~torch.isin(box, waiting)
            listed = [(box[kept], prior[kept], iou[kept])]
            for places in waiting.split(piece_length(count, rows.device)):
                row, column, value = self._best_pairs(piece(rows[places], slice(None)), depth)
                listed.append((places[row], column, value))
            box, prior, iou = map(torch.cat, zip(*listed, strict=True))
            ranking = (box * count + prior).argsort()
            ranking = ranking[iou[ranking].argsort(descending=True, stable=True)]
            box, prior, iou = box[ranking], prior[ranking], iou[ranking]
            reserved = reserve(box, prior)
            lengths = box.bincount(minlength=len(rows)).index_fill_(0, box[reserved], 0)
            waiting, depth = (lengths >= asked).nonzero()[:, 0], min(depth * 16, count + 1)
        if self.gt_max_assign_all:
            own = iou.new_full((len(rows),), EXCLUDED).index_put_((box[reserved],), iou[reserved])
            reserved = add_unreserved(prior, reserved, wanted=iou == own[box])
        return box[reserved], prior[reserved]

    def _best_pairs(self, overlaps: Tensor, depth: int) -> tuple[Tensor, Tensor, Tensor]:
        """Row, column and value of each row's `depth` best eligible overlaps, and of all that tie with the last."""
        depth = min(depth, overlaps.shape[1])
        last = overlaps.amax(dim=1, keepdim=True) if depth == 1 else overlaps.topk(depth).values[:, -1:]
        floor = max(self.min_pos_iou, torch.finfo(torch.float32).tiny)
        row, column = (overlaps >= last.clamp(min=floor)).nonzero(as_tuple=True)
        return row, column, overlaps[row, column]
