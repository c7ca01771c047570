"""COCO's average precision and recall as a torchmetrics metric."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detector.metrics.base import BoxMetric, mean_over_classes
from detector.metrics.matching import Matches
from detector.metrics.precision import AT_50, AT_75, STANDARD_CAP, Outcomes, coco_ap, coco_outcomes

AREAS = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # in pixels, both ends included


class CocoAP(BoxMetric):
    """COCO's figures, with the input and the result keys of torchmetrics' `MeanAveragePrecision`.

    Unlike that metric, it equals pycocotools to the last digit, and synchronises ranks with unequal shards.

    `compute()` returns `map`, `map_50`, `map_75`, `map_small`, `map_medium`, `map_large`, `mar_1`, `mar_10`,
    `mar_100`, `mar_small`, `mar_medium` and `mar_large`. `map_per_class` and `mar_100_per_class` have an entry for each
    label in `classes`, which lists those that occurred. A figure is -1 where there was nothing to find.
    `ap`, `ap_50` and `ap_75` are [num_classes] tensors, indexed by label, with NaN for a class without boxes.

    Args:
        num_classes: labels run from 0 to `num_classes` - 1.
        cap: how many detections count for each image and class. It replaces the 100 in the keys.
        class_metrics: if false, the two `per_class` figures are -1, as they are in torchmetrics.
        kwargs: `box_format`, and any arguments of `torchmetrics.Metric`.
    """

    def __init__(self, num_classes: int, cap: int = STANDARD_CAP, class_metrics: bool = True, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.cap, self.class_metrics = cap, class_metrics

    def compute(self) -> dict[str, Tensor]:
        matches = self.matches()
        outcomes = coco_outcomes(matches, self.cap)
        ap, recall = coco_ap(matches, outcomes, self.num_classes), self._recall(matches, outcomes)
        figures = {"map": ap, "map_50": ap[:, AT_50], "map_75": ap[:, AT_75], f"mar_{self.cap}": recall}
        for cap in (1, 10):
            figures[f"mar_{cap}"] = self._recall(matches, coco_outcomes(matches, cap))
        for size, limits in AREAS.items():
            of_size = self._outcomes_within(matches, *limits)
            figures[f"map_{size}"] = coco_ap(matches, of_size, self.num_classes)
            figures[f"mar_{size}"] = self._recall(matches, of_size)
        result = {key: mean_over_classes(values) for key, values in figures.items()}

        classes = np.union1d(matches.labels, matches.truth.labels)
        result["classes"] = torch.tensor(classes, dtype=torch.int32)
        for key, values in (("map", ap.mean(axis=1)), (f"mar_{self.cap}", recall)):
            per_class = np.nan_to_num(values[classes], nan=-1) if self.class_metrics else -1
            result[f"{key}_per_class"] = torch.tensor(per_class, dtype=torch.float32)
        by_label = {"ap": ap.mean(axis=1), "ap_50": ap[:, AT_50], "ap_75": ap[:, AT_75]}
        return result | {key: torch.tensor(values) for key, values in by_label.items()}

    def _outcomes_within(self, matches: Matches, smallest: float, largest: float) -> Outcomes:
        """Count only the boxes, and the false alarms, whose area lies within these limits."""
        given = self.given_areas()
        true_areas, found_areas = np.where(given > 0, given, _areas(matches.truth.boxes)), _areas(matches.boxes)
        wanted = ~matches.truth.ignore & (smallest <= true_areas) & (true_areas <= largest)
        outcomes = coco_outcomes(matches, self.cap, wanted)
        fits = (smallest <= found_areas) & (found_areas <= largest)
        return replace(outcomes, false_alarms=outcomes.false_alarms & fits)

    def _recall(self, matches: Matches, outcomes: Outcomes) -> np.ndarray:
        """Return each class's [C] recall, averaged over the IoU thresholds, or NaN for a class with no boxes."""
        found = np.bincount(matches.labels, outcomes.hits.mean(axis=0), self.num_classes)
        wanted = np.bincount(matches.truth.labels[outcomes.wanted], minlength=self.num_classes)
        return np.divide(found, wanted, out=np.full(self.num_classes, np.nan), where=wanted > 0)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
