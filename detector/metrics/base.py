"""The state that the torchmetrics metrics share: the boxes of every image that they were given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from torchvision.ops import box_convert

from detector.datasets.records import Detections, Record
from detector.metrics.matching import Matches, groups, match

Boxes = Mapping[str, Tensor]  # one image's predictions or targets


class BoxMetric(Metric):
    """A metric that takes the same input as torchmetrics' `MeanAveragePrecision`.

    Each state is one table with a row for each box or image. So the ranks of a job may hold different numbers of
    images, or none, where a list with an entry for each image would make their synchronisation hang.

    Args:
        num_classes: labels run from 0 to `num_classes` - 1.
        box_format: how the boxes that are given to `update` are written.
        kwargs: any arguments of `torchmetrics.Metric`.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False

    # The tables are flattened and hold fp32, like the empty tensor that torchmetrics sends for a rank without data.
    predictions: list[Tensor]  # rows of x1, y1, x2, y2, label, score
    targets: list[Tensor]  # rows of x1, y1, x2, y2, label, crowd, area
    counts: list[Tensor]  # a row for each image: its numbers of predictions and of targets

    def __init__(self, num_classes: int, box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes, self.box_format = num_classes, box_format
        for name in ("predictions", "targets", "counts"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, preds: Sequence[Boxes], target: Sequence[Boxes]) -> None:
        """Add a batch of images.

        Args:
            preds: for each image, `boxes` [N, 4] in pixels, `scores` [N] and `labels` [N].
            target: for each image, `boxes` [M, 4] and `labels` [M]. The optional `iscrowd` [M] marks crowds and
                difficult objects, and the optional `area` [M] replaces the area of the box.
        """
        for found, true in list(zip(preds, target, strict=True)):
            unset = torch.zeros_like(true["labels"])
            predicted = self._table(found, found["scores"])
            wanted = self._table(true, true.get("iscrowd", unset), true.get("area", unset))
            self.predictions.append(predicted.flatten())
            self.targets.append(wanted.flatten())
            self.counts.append(predicted.new_tensor([len(predicted), len(wanted)]))

    def add(self, record: Record, found: Detections) -> None:
        """Add one labelled image and what a detector found in it."""
        predicted = {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}
        true = {"boxes": record.boxes, "labels": record.labels, "iscrowd": record.ignore}
        sides = [{key: torch.tensor(array) for key, array in side.items()} for side in (predicted, true)]
        for side in sides:
            side["boxes"] = box_convert(side["boxes"], "xyxy", self.box_format)
        self.update(sides[:1], sides[1:])

    def matches(self) -> Matches:
        """Compare the predictions with the targets, over all the images so far."""
        predictions, targets = _rows(self.predictions, 6), _rows(self.targets, 7)
        counts = _rows(self.counts, 2).astype(np.int64)
        found_rows, true_rows = (groups(np.arange(len(counts)).repeat(side), len(counts)) for side in counts.T)
        detections = [
            Detections(predictions[rows, :4], predictions[rows, 5], predictions[rows, 4].astype(np.int64), ())
            for rows in found_rows
        ]
        records = [
            Record(Path(), image, 0, 0, targets[rows, :4], targets[rows, 4].astype(np.int64), targets[rows, 5] > 0)
            for image, rows in enumerate(true_rows)
        ]
        return match(records, detections)

    def given_areas(self) -> np.ndarray:
        """Return the [G] `area` of each target, or 0 where none was given."""
        return _rows(self.targets, 7)[:, 6]

    def _table(self, image: Boxes, *columns: Tensor) -> Tensor:
        labels = image["labels"]
        if ((labels < 0) | (labels >= self.num_classes)).any():
            raise ValueError(f"Labels must run from 0 to {self.num_classes - 1}, not {labels.unique().tolist()}.")
        boxes = box_convert(image["boxes"].detach().float().reshape(-1, 4), self.box_format, "xyxy")
        return torch.column_stack([boxes, *(column.detach().float() for column in (labels, *columns))]).to(self.device)


def mean_over_classes(values: np.ndarray) -> Tensor:
    """Average figures that are NaN for a class without boxes. As in torchmetrics, -1 means that all are."""
    known = values[~np.isnan(values)]
    return torch.tensor(known.mean() if known.size else -1, dtype=torch.float32)


def _rows(state: list[Tensor], width: int) -> np.ndarray:
    flat = dim_zero_cat(state) if len(state) else torch.empty(0)
    return flat.cpu().numpy().reshape(-1, width)
