"""Detections on disk: a COCO results file, VOC's `comp4` files, or the predictions.json of `detector predict`."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from detector.datasets.records import Dataset, Detections, Record, Records
from detector.errors import UserError
from detector.metrics.results.coco import read_coco, write_coco
from detector.metrics.results.predictions import read_predictions
from detector.metrics.results.rows import by_image
from detector.metrics.results.voc import read_voc, write_voc

START_OF_PREDICTIONS = re.compile(r'\s*\[\s*\{[^{}]*"detections"\s*:')


def read_detections(path: Path, records: Sequence[Record] | Records, dataset: Dataset) -> list[Detections]:
    """Read one `Detections` for each record, with labels that index the data set's classes.

    Args:
        path: a COCO results file, a predictions.json, or a folder of VOC `comp4_det_*` files.
    """
    if not path.exists():
        raise UserError(f"There is no {path}. Give detections= a COCO results file or a folder of comp4_det_* files.")
    records = records if isinstance(records, Records) else Records.of(records)
    if path.is_dir():
        return by_image(read_voc(path, records, dataset), records, dataset)
    text = path.read_text("utf-8-sig", "replace")
    try:
        if START_OF_PREDICTIONS.match(text):
            return by_image(read_predictions(path, text, records, dataset), records, dataset)
        return read_coco(path, text, records, dataset)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is not a COCO results file, nor a predictions.json: {error}.\n"
            "It should list objects with image_id, category_id, bbox and score. For VOC files, give their folder."
        ) from error


def write_detections(
    out: Path, split_name: str, records: Sequence[Record] | Records, detections: Sequence[Detections], dataset: Dataset
) -> None:
    """Write `out/detections.json`, in COCO's form, and `out/detections/comp4_det_SPLIT_CLASS.txt`, in VOC's."""
    records = records if isinstance(records, Records) else Records.of(records)
    write_coco(out / "detections.json", records, detections, dataset)
    write_voc(out / "detections", split_name, records, detections, dataset.classes)
