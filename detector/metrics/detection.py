"""All of a split's scores as one torchmetrics metric, which gathers the detections of every rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from detector.datasets.records import Detections, Records
from detector.metrics.matching import groups
from detector.metrics.scores import Scores, paired, score

LOGGED_KEYS = ("map", "map_50", "map_75", "voc07_map", "voc_map", "precision", "recall", "f1")


class DetectionScores(Metric):
    """COCO and VOC mAP on one split. The result does not depend on how the images were divided among ranks.

    Call `start` with the split, then `update` for each batch, on every rank and even for an empty batch.

    Attributes:
        latest: After `compute`, the images that were scored, their detections, and the scores without intervals.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False

    images: list[Tensor]  # indices into the split
    owners: list[Tensor]  # for each detection, the index of its image
    boxes: list[Tensor]
    scores: list[Tensor]
    labels: list[Tensor]
    latest: tuple[Records, list[Detections], Scores]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("images", "owners", "boxes", "scores", "labels"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def start(self, split: Records, classes: Sequence[str]) -> None:
        """Forget earlier updates, and take `split` as the ground truth. Its labels are indices into `classes`."""
        self.reset()
        self.split, self.classes = split, classes

    def update(self, indices: Sequence[int], detections: Sequence[Detections]) -> None:
        """Add the `detections` of the images at `indices` of the split."""
        images = np.array(indices, np.int64)
        for state, values in (
            (self.images, [images]),
            (self.owners, [images.repeat([len(found) for found in detections])]),
            (self.boxes, [np.empty((0, 4), np.float32), *(found.boxes for found in detections)]),
            (self.scores, [np.empty(0, np.float32), *(found.scores for found in detections)]),
            (self.labels, [np.empty(0, np.int64), *(found.labels for found in detections)]),
        ):
            state.append(torch.as_tensor(np.concatenate(values, dtype=values[0].dtype), device=self.device))

    def compute(self) -> dict[str, Tensor]:
        """Return `map`, `map_50` and the other `LOGGED_KEYS`, over the images that were added."""
        states = self.images, self.owners, self.boxes, self.scores, self.labels
        images, owners, boxes, scores, labels = (dim_zero_cat(state).cpu().numpy() for state in states)
        rows_of = groups(owners, len(self.split))
        found = {n: Detections(boxes[rows_of[n]], scores[rows_of[n]], labels[rows_of[n]], self.classes) for n in images}
        records, detections = paired(self.split, found)
        result = self._scored_once(records, detections)
        self.latest = records, detections, result
        return {key: torch.tensor(getattr(result, key), device=self.device) for key in LOGGED_KEYS}

    def _scored_once(self, records: Records, detections: list[Detections]) -> Scores:
        """Score on the first rank alone. On all, it would take each one's cores and memory for the same result."""
        if not (self.sync_on_compute and self.distributed_available_fn()):
            return score(records, detections, self.classes, with_intervals=False)
        is_first = torch.distributed.get_rank(self.process_group) == 0
        result: list[Any] = [score(records, detections, self.classes, with_intervals=False) if is_first else None]
        torch.distributed.broadcast_object_list(result, group=self.process_group, group_src=0)
        return result[0]
