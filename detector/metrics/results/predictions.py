"""The predictions.json that `detector predict` writes."""

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from detector.console import say, warn
from detector.datasets.records import Dataset, Records
from detector.datasets.splits import labels_by_name
from detector.errors import UserError
from detector.metrics.results.lookup import ImageLookup
from detector.metrics.results.rows import Row, is_sound

CUT_OFF = 0.05  # a file with no lower score was written with a threshold meant for use, not for measuring AP


class PredictedBox(msgspec.Struct, gc=False):
    """One detection in a predictions.json."""

    box: tuple[float, float, float, float]  # xyxy
    score: float
    name: str


class Prediction(msgspec.Struct):
    """One image's entry in a predictions.json."""

    image: str
    detections: list[PredictedBox]
    frame: int | None = None


def read_predictions(path: Path, text: str, records: Records, dataset: Dataset) -> Iterator[Row]:
    """Yield the detections in the `text` of the file at `path`.

    `predict` may have run on a folder that holds other splits too, so entries for other images are passed over.
    """
    predictions = msgspec.json.decode(text, type=list[Prediction])
    own = _own_predictions(path, predictions, ImageLookup(records))
    if not own:
        raise UserError(f"{path} has none of the split's images, such as {records.paths[0]}. Check split=.")
    if len(own) < len(predictions):
        say(f"Left out {len(predictions) - len(own):,} entries of {path.name} that are not images of this split.")
    if len(own) < len(records):
        warn(f"{path.name} lacks {len(records) - len(own):,} of the {len(records):,} images. Their boxes are missed.")
    detections = [(image, found) for image, prediction in own.items() for found in prediction.detections]
    if not detections:
        return
    if (lowest := min(found.score for _, found in detections)) > CUT_OFF:
        say(f"The lowest score is {lowest:.2g}. AP needs the unconfident detections too: predict with conf=0.001.")
    names = sorted({found.name for _, found in detections})
    labels = dict(zip(names, labels_by_name(names, dataset.classes).tolist(), strict=True))
    for image, found in detections:
        if not is_sound(values := (found.score, *found.box)):
            raise UserError(f"{path}: a box of {own[image].image} is out of range. box is [x1, y1, x2, y2].")
        if labels[found.name] >= 0:
            yield image, labels[found.name], *values


def _own_predictions(path: Path, predictions: list[Prediction], lookup: ImageLookup) -> dict[int, Prediction]:
    """Return the entry for each image of the split that has one, by the image's index."""
    own = {}
    stills = [prediction for prediction in predictions if prediction.frame is None]
    # An image of another split may have the same name. The entry that shares most of the path comes last, and wins.
    for prediction in sorted(stills, key=lambda prediction: lookup.with_file_name(prediction.image).depth):
        images = lookup.with_file_name(prediction.image).images
        if os.path.isfile(prediction.image):
            images = [image for image in images if filecmp.cmp(prediction.image, lookup.paths[image])]
        if len(images) > 1:
            raise UserError(f"{path}: the split has several images that {prediction.image} could be. Predict again.")
        if images:
            own[images[0]] = prediction
    return own
