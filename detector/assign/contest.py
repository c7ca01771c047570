"""Settling contests between boxes for priors, given (box, prior) pairs that are already ranked best first."""

import torch
from torch import Tensor


def first_of_each(keys: Tensor) -> Tensor:
    """[N] bool: which of these non-negative integers are the first of their value."""
    place = torch.arange(len(keys), device=keys.device)
    first = keys.new_empty(_span(keys)).scatter_reduce_(0, keys, place, "amin", include_self=False)
    return first.gather(0, keys) == place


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
        won = _places(first_of_each(boxes) & first_of_each(priors))
        reserved[place[won]] = True
        still_open = _places(~(_among(boxes, won) | _among(priors, won)))
        place, boxes, priors = (part.gather(0, still_open) for part in (place, boxes, priors))
    return reserved


def add_unreserved(priors: Tensor, reserved: Tensor, wanted: Tensor) -> Tensor:
    """[N] bool: the `reserved` pairs, and for each other prior the best of its `wanted` pairs."""
    free = _places(wanted & ~_among(priors, _places(reserved)))
    return reserved.index_fill(0, free[first_of_each(priors.gather(0, free))], True)


def _among(keys: Tensor, places: Tensor) -> Tensor:
    """`isin(keys, keys[places])` without its sort."""
    return keys.new_zeros(_span(keys), dtype=torch.bool).index_fill_(0, keys[places], True).gather(0, keys)


def _places(mask: Tensor) -> Tensor:
    # Indexing by a mask finds these again each time, and `gather` is several times as fast as indexing.
    return mask.nonzero()[:, 0]


def _span(keys: Tensor) -> int:
    return int(keys.max()) + 1 if len(keys) else 0
