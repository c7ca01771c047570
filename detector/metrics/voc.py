"""PASCAL VOC's average precision as a torchmetrics metric."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detector.datasets.records import Detections
from detector.metrics.base import Boxes, BoxMetric, mean_over_classes
from detector.metrics.matching import Matches, groups
from detector.metrics.precision import voc_ap


class VocAP(BoxMetric):
    """AP at an IoU strictly above 0.5, with difficult objects left out. `BoxMetric` describes the arguments.

    `compute()` returns the means over classes `voc07_map` (11 points) and `voc_map` (the area under the curve).
    `voc07_ap` and `voc_ap` are [num_classes] tensors, indexed by label, with NaN for a class without boxes.
    """

    def update(self, preds: Sequence[Boxes] | Matches, target: Sequence[Boxes] = ()) -> None:
        """Add a batch, given as torchmetrics' `preds` and `target` or as the result of `match(records, detections)`."""
        if not isinstance(preds, Matches):
            super().update(preds, target)
            return
        for record, rows in zip(preds.truth, groups(preds.images, len(preds.truth)), strict=True):
            self.add(record, Detections(preds.boxes[rows], preds.scores[rows], preds.labels[rows], ()))

    def compute(self) -> dict[str, Tensor]:
        points, area = voc_ap(self.matches(), self.num_classes)
        means = {"voc07_map": mean_over_classes(points), "voc_map": mean_over_classes(area)}
        return means | {"voc07_ap": torch.tensor(points), "voc_ap": torch.tensor(area)}
