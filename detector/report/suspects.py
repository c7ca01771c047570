"""suspects.csv: the labels that are probably wrong, as rows to check in a labelling tool."""

import os
from collections.abc import Sequence
from pathlib import Path

from detector.metrics.matching import Matches
from detector.metrics.suspects import Fault, Suspect
from detector.report.spreadsheet import write_csv

FILE = "suspects.csv"
COLUMNS = ("image", "problem", "suspicion", "label", "detected", "x1", "y1", "x2", "y2", "reason")


def write_suspects(out: Path, suspects: Sequence[Suspect], matches: Matches, classes: Sequence[str]) -> None:
    """Write `out/suspects.csv`, with a row for each suspect. Its box is the label's, or else the detection's."""
    rows = [dict(zip(COLUMNS, _cells(suspect, matches, classes), strict=True)) for suspect in suspects]
    write_csv(out / FILE, rows, COLUMNS)


def _cells(suspect: Suspect, matches: Matches, classes: Sequence[str]) -> tuple[object, ...]:
    label = detected = ""
    confidence = iou = 0.0
    if suspect.detection is not None:
        detected, box = classes[matches.labels[suspect.detection]], matches.boxes[suspect.detection]
        confidence, iou = matches.scores[suspect.detection], matches.own_iou[suspect.detection]
    if suspect.box is not None:
        label, box = classes[matches.truth.labels[suspect.box]], matches.truth.boxes[suspect.box]
    seen = f"{detected} with confidence {confidence:.2f}"
    reasons = {
        Fault.MISSING_BOX: f"The model finds {seen} where nothing is labelled.",
        Fault.WRONG_CLASS: f"Labelled {label}, but the model finds {seen}.",
        Fault.SHIFTED_BOX: f"The model finds {seen} beside the label, at an IoU of only {iou:.2f}.",
        Fault.BOX_ON_NOTHING: f"Labelled {label}, but the model finds next to nothing there.",
    }
    image = os.path.abspath(matches.truth.paths[suspect.image])
    corners = (round(value) for value in box.tolist())
    return image, suspect.fault.value, round(suspect.suspicion, 3), label, detected, *corners, reasons[suspect.fault]
