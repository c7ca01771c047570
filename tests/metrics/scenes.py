"""Small scenes for the tests of metrics and reports."""

from pathlib import Path

import numpy as np

from detector.datasets.records import Detections, Record

CLASSES = ("cat", "dog", "bird")
CAT, DOG, BIRD = range(3)


def square(place, shift=0):
    """A 10 x 10 box that overlaps no other place's. A shift of 5 leaves an IoU of 1/3."""
    return [30 * place + shift, 0, 30 * place + shift + 10, 10]


def record(*objects, ignore=(), id=1):
    """Objects are (label, box); `ignore` lists the difficult ones by position."""
    boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
    labels = np.array([label for label, _ in objects], np.int64)
    return Record(Path(f"{id}.png"), id, 640, 480, boxes, labels, np.isin(np.arange(len(objects)), ignore))


def found(*rows, classes=CLASSES):
    """Rows are (label, box, score)."""
    labels, boxes, scores = zip(*rows, strict=True) if rows else ((), (), ())
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes, np.array(scores, np.float32), np.array(labels, np.int64), classes)


def random_split(seed, images=12, boxes=8, detections=40, classes=CLASSES):
    """Overlapping boxes, crowds, empty images, tied scores, and ids out of order."""
    rng = np.random.default_rng(seed)
    records, answers = [], []
    for id_ in rng.permutation(images).tolist():
        corners = rng.uniform(0, 300, (boxes, 2))
        true = np.hstack([corners, corners + rng.uniform(40, 150, (boxes, 2))])
        labels = rng.integers(len(classes), size=boxes)
        objects = list(zip(labels, true, strict=True))[: rng.integers(boxes + 1) if id_ else boxes]
        records.append(record(*objects, ignore=np.flatnonzero(rng.random(boxes) < 0.15), id=id_ + 1))
        copied = rng.integers(boxes, size=0 if id_ == 1 else detections)
        guesses = np.where(rng.random(len(copied)) < 0.8, labels[copied], rng.integers(len(classes), size=len(copied)))
        shaken = true[copied] + rng.uniform(-19, 19, (len(copied), 4)) * rng.random((len(copied), 1))
        scores = np.sort(rng.random(len(copied)).round(2))[::-1]
        answers.append(found(*zip(guesses, shaken, scores, strict=True), classes=classes))
    return records, answers
