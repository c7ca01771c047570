"""The IoU family. `pairwise_` compares every box with every other, `matched_` compares them row by row."""

import math

import torch
from torch import Tensor

EPS = 1e-7


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _intersection(a: Tensor, b: Tensor) -> Tensor:
    """[...] area shared by two [..., 4] that broadcast."""
    # One coordinate at a time and in place: there is no [..., 2] temporary, and every loop is contiguous.
    ax1, ay1, ax2, ay2 = a.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    return width.mul_(torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0))


@torch.no_grad()
def broadcast_iou(a: Tensor, b: Tensor) -> Tensor:
    """[...] intersection over union of two [..., 4] that broadcast; 0 for a box of no area. Fast, with no gradient."""
    shared = _intersection(a, b)
    return shared.div_((area(a) + area(b)).sub_(shared).clamp_(min=EPS))


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """[..., N, M] IoU of [..., N, 4] and [..., M, 4]."""
    return broadcast_iou(a.unsqueeze(-2), b.unsqueeze(-3))


@torch.no_grad()
def pairwise_iof(a: Tensor, b: Tensor) -> Tensor:
    """[..., N, M] share of each box of `a` that lies inside each box of `b`."""
    return _intersection(a.unsqueeze(-2), b.unsqueeze(-3)).div_(area(a).clamp(min=EPS).unsqueeze(-1))


def _matched_iou_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    union = area(a) + area(b) - shared
    return shared / (union + EPS), union


def _hull(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], dim=-1)


def matched_iou(a: Tensor, b: Tensor) -> Tensor:
    """[...] IoU of two [..., 4]."""
    return _matched_iou_and_union(a, b)[0]


def matched_giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the empty share of the enclosing box (Rezatofighi et al., "Generalized Intersection over Union")."""
    iou, union = _matched_iou_and_union(a, b)
    hull = area(_hull(a, b))
    return iou - (hull - union) / (hull + EPS)


def _distance_penalty(a: Tensor, b: Tensor) -> Tensor:
    diagonal = centre_and_size(_hull(a, b))[1].square().sum(dim=-1)
    return (centre_and_size(a)[0] - centre_and_size(b)[0]).square().sum(dim=-1) / (diagonal + EPS)


def matched_diou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the squared distance of the centres, in enclosing diagonals (Zheng et al., "Distance-IoU Loss")."""
    return matched_iou(a, b) - _distance_penalty(a, b)


def matched_ciou(a: Tensor, b: Tensor) -> Tensor:
    """DIoU less a term for unequal aspect ratios, from the same paper. That term's weight gets no gradient."""
    iou = matched_iou(a, b)
    mismatch = (2 / math.pi * (_diagonal_angle(a) - _diagonal_angle(b))).square()
    weight = (mismatch / (1 - iou + mismatch + EPS)).detach()
    return iou - _distance_penalty(a, b) - weight * mismatch


def _diagonal_angle(boxes: Tensor) -> Tensor:
    width, height = centre_and_size(boxes)[1].unbind(dim=-1)
    return torch.atan2(width, height + EPS)
