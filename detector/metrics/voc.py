"""PASCAL VOC's average precision."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from detector.metrics.curves import class_curves
from detector.metrics.matching import Matches


class VocAP(Metric):
    """AP at an IoU strictly above 0.5, with difficult objects left out.

    Call `update(match(records, detections))` for any number of batches. `compute()` gives [C] tensors: `voc07_ap`
    (11 points) and `voc_ap` (area), which are NaN for a class with no boxes.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False

    scores: list[Tensor]
    labels: list[Tensor]
    hits: list[Tensor]
    box_counts: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("scores", "labels", "hits"):
            self.add_state(name, [], dist_reduce_fx="cat")
        self.add_state("box_counts", torch.zeros(num_classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, matches: Matches) -> None:
        for state, values in ((self.scores, matches.scores), (self.labels, matches.labels), (self.hits, matches.hit)):
            state.append(torch.as_tensor(values[~matches.excused], device=self.device))
        self.box_counts += torch.as_tensor(matches.box_counts(len(self.box_counts)), device=self.device)

    def compute(self) -> dict[str, Tensor]:
        order = dim_zero_cat(self.scores).argsort(descending=True, stable=True)
        labels, hits = (dim_zero_cat(state)[order].cpu().numpy() for state in (self.labels, self.hits))
        points, area = torch.full((2, len(self.box_counts)), torch.nan, dtype=torch.float64)
        for label, curve in class_curves(labels, hits, self.box_counts.cpu().numpy()).items():
            points[label], area[label] = curve.at(11).mean(), curve.area
        return {"voc07_ap": points, "voc_ap": area}
