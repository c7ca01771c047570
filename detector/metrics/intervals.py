"""How far a score might move on another sample of images of the same kind, estimated by the bootstrap."""

import numpy as np

from detector.metrics.matching import Matches, groups
from detector.metrics.precision import Outcomes

CONFIDENCE = 0.95
RESAMPLES = 200
MAX_VALUES = 4_000_000  # weights that are held in memory at once


def resampled_ap(matches: Matches, outcomes: Outcomes, num_classes: int, samples: np.ndarray) -> np.ndarray:
    """Score the images as they are, and then in RESAMPLES random draws with replacement.

    The draws are seeded, so equal detections get equal intervals.

    Args:
        samples: [N] a number for each image, from 0 upwards. Images with one number are drawn together.

    Returns:
        [1 + RESAMPLES, C, T] the area under each class's curve at each threshold; NaN where a draw lacks the class.
    """
    count = samples.max() + 1
    times_drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), times_drawn]).astype(np.float32)[:, samples]
    ap = np.full((len(weights), num_classes, len(outcomes.hits)), np.nan)
    box_images = matches.box_images[outcomes.wanted]
    boxes_by_class = groups(matches.truth.labels[outcomes.wanted], num_classes)
    for label, (boxes, rows) in enumerate(zip(boxes_by_class, groups(matches.labels, num_classes), strict=True)):
        if not len(boxes):
            continue
        last_hit = np.flatnonzero(outcomes.hits[:, rows].any(axis=0)).max(initial=-1)
        rows = rows[: last_hit + 1]  # the detections after it add no area
        hits, false_alarms = outcomes.hits[:, rows], outcomes.false_alarms[:, rows]
        step = max(MAX_VALUES // max(len(rows), len(boxes)), 1)
        for start in range(0, len(weights), step):
            drawn = weights[start : start + step]
            areas = _weighted_areas(drawn[:, matches.images[rows]], hits, false_alarms)
            to_find = drawn[:, box_images[boxes]].sum(axis=1, keepdims=True)
            np.divide(areas, to_find, out=ap[start : start + step, label], where=to_find > 0)
    return ap


def interval(value: float, resampled: np.ndarray, labelled_samples: int) -> list[float]:
    """Return the lower and the upper end of the interval around a mean AP.

    Args:
        value: the mean AP itself.
        resampled: [1 + RESAMPLES, C] the classes' AP for the images as they are, and then for each draw.
        labelled_samples: how many independent images, or groups of images, have boxes.
    """
    means = np.nanmean(resampled[~np.isnan(resampled).all(axis=1)], axis=1)
    fall, rise = np.quantile(means - means[0], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    # The bootstrap knows only the images at hand, and would call a perfect score on three of them certain.
    # A kind of image that makes up this fraction of all could well be absent, and might score 0 or 1.
    unseen = 1 - (1 - CONFIDENCE) ** (1 / labelled_samples)
    low, high = value + min(fall, -unseen * value), value + max(rise, unseen * (1 - value))
    return [max(float(low), 0.0), min(float(high), 1.0)]


def _weighted_areas(weights: np.ndarray, hits: np.ndarray, false_alarms: np.ndarray) -> np.ndarray:
    """Return the [R, T] sum of the interpolated precision at each hit, where a detection counts [R, D] times."""
    # Most detections are false at every threshold, so their running total is shared among the thresholds.
    is_always_false = false_alarms.all(axis=0)
    always_false = np.where(is_always_false, weights, 0).cumsum(axis=1)[:, ~is_always_false]
    weights, hits, false_alarms = (array[:, ~is_always_false] for array in (weights, hits, false_alarms))

    areas = np.zeros((len(weights), len(hits)))
    for level, (is_hit, is_false) in enumerate(zip(hits, false_alarms, strict=True)):
        found = weights[:, is_hit].cumsum(axis=1)
        wrong = (always_false + np.where(is_false, weights, 0).cumsum(axis=1))[:, is_hit]
        precision = found / np.maximum(found + wrong, 1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        areas[:, level] = (best_from_here * weights[:, is_hit]).sum(axis=1)
    return areas
