"""Lets models.py time a trained model on a machine that lacks its weights.

A network's time does not depend on the values of its weights, but that of NMS and box voting depends on what the
network finds. So the trained network's candidates are recorded, and replayed after a network with random weights.
"""

from itertools import cycle
from pathlib import Path

import msgspec
import numpy as np
import torch

from detector import Detector
from detector.boxes.voting import lowest_voter
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import Runtime
from detector.model.checkpoint import save_checkpoint
from detector.model.network import Network
from detector.model.spec import ModelSpec

View = list[list[float]]  # a row for each candidate in a picture or tile: its xyxy box, then each class's score


class Recorder(Runtime):
    """Runs `runtime`, and keeps the candidates that NMS or box voting can use in `views`."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.name = runtime, runtime.name
        self.views: list[View] = []

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        answers = self.runtime(images, conf)
        for boxes, scores in answers:
            rows = np.hstack([boxes, scores])[scores.max(axis=1) > min(conf, lowest_voter(conf))]
            self.views.append(rows.astype(float).round(4).tolist())
        return answers


class Replayer(Runtime):
    """Runs `runtime`, and answers with each of the recorded `views` in turn."""

    def __init__(self, runtime: Runtime, views: list[View], class_count: int) -> None:
        self.runtime, self.name, self.batch = runtime, runtime.name, runtime.batch
        self.views = cycle([np.array(view, np.float32).reshape(-1, 4 + class_count) for view in views])

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        answers = []
        for boxes, scores in self.runtime(images, conf):
            # The network's own rows stay, with no score, since searching them takes time too.
            recorded = next(self.views)
            all_boxes = np.vstack([boxes, recorded[:, :4]])
            answers.append(Candidates(all_boxes, np.vstack([np.zeros_like(scores), recorded[:, 4:]])))
        return answers


def recorded_candidates(checkpoint: Path, pictures: list[str]) -> list[View]:
    """Return what a trained network passes to NMS for these pictures, at the model's own threshold."""
    detector = Detector.load(checkpoint, runtime="torch")
    detector.runtime = recorder = Recorder(detector.runtime)
    for picture in pictures:
        detector.predict(picture)
    return recorder.views


@torch.no_grad()
def random_network(spec: ModelSpec) -> Network:
    """Return a network in which no bias is 0 and no scale is 0 or 1, since a compiler could drop such operations."""
    network = Network(spec).eval()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter += torch.empty_like(parameter).uniform_(0.01, 0.05)
    return network


def stand_in(spec: dict, views: list[View], file: Path, **loading: str) -> Detector:
    """Return a detector that does a trained model's work, if it is given the recorded pictures in their order.

    Args:
        spec: the model's `ModelSpec`, as plain data.
        views: what `recorded_candidates` returned for it.
        file: where to write the checkpoint with random weights.
        loading: keywords for `Detector.load`.
    """
    save_checkpoint(file, random_network(msgspec.convert(spec, ModelSpec)))
    detector = Detector.load(file, **loading)
    detector.runtime = Replayer(detector.runtime, views, len(detector.classes))
    return detector
