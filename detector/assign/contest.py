"""Settling contests between boxes for priors, given (box, prior) pairs that are already ranked best first."""

import torch
from torch import Tensor


def first_of_each(keys: Tensor) -> Tensor:
    """[N] bool: which of these non-negative integers are the first of their value."""
    if not len(keys):
        return keys.bool()
    place = torch.arange(len(keys), device=keys.device)
    first = keys.new_empty(int(keys.max()) + 1).scatter_reduce_(0, keys, place, "amin", include_self=False)
    return first[keys] == place


def reserve(boxes: Tensor, priors: Tensor) -> Tensor:
    """Walk the pairs in order; a box with no reservation reserves a prior that has none.

    A pair that is the best one left of both its box and its prior wins whatever happens to the others. So each round
    settles all such pairs at once, and a few rounds give the walk's result.

    Args:
        boxes, priors: [N] indices, best pair first.

    Returns:
        [N] bool, the reservations.
    """
    reserved = torch.zeros_like(boxes, dtype=torch.bool)
    place = torch.arange(len(boxes), device=boxes.device)
    while len(place):
        won = first_of_each(boxes) & first_of_each(priors)
        reserved[place[won]] = True
        still_open = ~(_among(boxes, won) | _among(priors, won))
        place, boxes, priors = place[still_open], boxes[still_open], priors[still_open]
    return reserved


def add_unreserved(priors: Tensor, reserved: Tensor, wanted: Tensor) -> Tensor:
    """[N] bool: the `reserved` pairs, and for each other prior the best of its `wanted` pairs."""
    free = (wanted & ~_among(priors, reserved)).nonzero()[:, 0]
    return reserved.index_fill(0, free[first_of_each(priors[free])], True)


def _among(keys: Tensor, chosen: Tensor) -> Tensor:
    """`isin(keys, keys[chosen])` without its sort."""
    seen = chosen.new_zeros(int(keys.max()) + 1 if len(keys) else 0)
    return seen.index_fill_(0, keys[chosen], True)[keys]
