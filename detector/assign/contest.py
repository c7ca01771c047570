"""Decides which box gets a prior that several want. The input is (box, prior) pairs, sorted best first."""

import torch
from torch import Tensor


def first_of_each(keys: Tensor) -> Tensor:
    """Return [N] bool that marks the first occurrence of each value among [N] non-negative integers."""
    index = torch.arange(len(keys), device=keys.device)
    first = keys.new_empty(_value_count(keys)).scatter_reduce_(0, keys, index, "amin", include_self=False)
    return first.gather(0, keys) == index


def reserve(boxes: Tensor, priors: Tensor) -> Tensor:
    """Match boxes to priors greedily: take each pair in turn, unless its box or its prior is matched already.

    A pair that is the best remaining one of both its box and its prior is taken whatever happens to the others. Each
    round takes all such pairs at once, so a few rounds give the same result as a loop over the pairs.

    Args:
        boxes: [N] the box index of each pair, the best pair first.
        priors: [N] the prior index of each pair.

    Returns:
        [N] bool, the pairs that are taken. These are called reservations.
    """
    reserved = torch.zeros_like(boxes, dtype=torch.bool)
    index = torch.arange(len(boxes), device=boxes.device)
    while len(index):
        won = _indices_of(first_of_each(boxes) & first_of_each(priors))
        reserved[index[won]] = True
        still_open = _indices_of(~(_among(boxes, won) | _among(priors, won)))
        index, boxes, priors = (part.gather(0, still_open) for part in (index, boxes, priors))
    return reserved


def add_unreserved(priors: Tensor, reserved: Tensor, wanted: Tensor) -> Tensor:
    """Give each prior that has no reservation to the best box that wants it.

    Args:
        priors: [N] the prior index of each pair, the best pair first.
        reserved: [N] bool, the result of `reserve`.
        wanted: [N] bool, the pairs that may be added.

    Returns:
        [N] bool, the reserved pairs and the added ones.
    """
    free = _indices_of(wanted & ~_among(priors, _indices_of(reserved)))
    return reserved.index_fill(0, free[first_of_each(priors.gather(0, free))], True)


def _among(keys: Tensor, indices: Tensor) -> Tensor:
    """Return `isin(keys, keys[indices])`, without the sort that `isin` does."""
    return keys.new_zeros(_value_count(keys), dtype=torch.bool).index_fill_(0, keys[indices], True).gather(0, keys)


def _indices_of(mask: Tensor) -> Tensor:
    # Indexing by a mask would search it again each time, and `gather` with indices is several times as fast.
    return mask.nonzero()[:, 0]


def _value_count(keys: Tensor) -> int:
    return int(keys.max()) + 1 if len(keys) else 0
