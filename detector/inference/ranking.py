"""Rank pictures by how much labelling them would teach the model.

A picture is worth labelling if the model doubts its own answer there, and if it is unlike the pictures before it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from detector.inference.result import Result
from detector.inference.sources import decoded
from detector.media.resizing import resize

THUMBNAIL_SIDE = 4
MAX_DIVERSE = 1000  # each of the first places costs a pass over all pictures; later ones go by doubt alone


class Summary(NamedTuple):
    """What the ranking needs of a result. It is small, so that it can be kept for every picture of a run."""

    doubt: float  # from 0, where every box scores 1, to 1, where nothing is found
    look: np.ndarray  # [48] a tiny thumbnail
    content: np.ndarray  # [3 + classes] the boxes' size, shape and number, and the fraction of them in each class


def rank(results: Iterable[Result]) -> list[int]:
    """Return the indices of `results`, beginning with the picture that is most worth labelling."""
    return rank_summaries([summarise(result) for result in results])


def summarise(result: Result) -> Summary:
    """Measure a result's doubt, and describe its picture. Each box counts as much as it scores."""
    pixels, _ = decoded(result.picture, long_side=8 * THUMBNAIL_SIDE)
    look = resize(pixels, THUMBNAIL_SIDE, THUMBNAIL_SIDE).ravel().astype(np.float32)
    if not (total := result.scores.sum()):
        return Summary(1.0, look, np.zeros(3 + len(result.classes), np.float32))
    weights = result.scores / total
    width, height = weights @ ((result.boxes[:, 2:] - result.boxes[:, :2]) / result.size)
    classes = np.bincount(result.labels, weights, len(result.classes))
    content = np.array([width, height, total / (1 + total), *classes], np.float32)
    return Summary(float(1 - weights @ result.scores), look, content)


def rank_summaries(summaries: Sequence[Summary]) -> list[int]:
    """Return indices into `summaries`. Each next one has the highest doubt times distance to those before it."""
    if not summaries:
        return []
    doubts, looks, contents = map(np.array, zip(*summaries, strict=True))
    features = np.hstack([_with_unit_spread(looks), _with_unit_spread(contents)])
    distances = np.full(len(doubts), 2.0)  # capped, so that odd pictures do not win by their oddness alone
    order, is_left = [], np.ones(len(doubts), bool)
    for _ in range(min(len(doubts), MAX_DIVERSE)):
        best = int(np.argmax(np.where(is_left, doubts * distances, -1)))
        order.append(best)
        is_left[best] = False
        distances = np.minimum(distances, np.linalg.norm(features - features[best], axis=1))
    return order + [index for index in np.argsort(-doubts, kind="stable").tolist() if is_left[index]]


def _with_unit_spread(features: np.ndarray) -> np.ndarray:
    """Scale [N, D] features so that their rows lie at a root mean square distance of 1 from their mean."""
    return features / max(float(np.sqrt(features.var(axis=0).sum())), 1e-6)
