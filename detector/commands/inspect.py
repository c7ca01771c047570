"""Show what a data set holds, and what is wrong with it.

  detector inspect data.root=my_photos
  detector inspect data.root=my_photos data.format=yolo data.names=classes.txt size=640 out=checked

data.root        a VOC, COCO or YOLO data set, as it lies on disk
data.format      voc, coco or yolo, where the folder holds more than one
data.train       a folder, a list of images or a COCO file; also data.val and data.test
data.names       the class names, where a YOLO set has none
data.unlabelled  skip or background: what an image without labels is
size             the input size to judge boxes and anchors by
augment.*        the augmentation to draw, as in train
+experiment      take the data, size and augmentation from an experiment
pictures         samples on each sheet of pictures; 0 draws none
out              where problems.txt, the pictures and annotations/SPLIT.json go
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta
from omegaconf import DictConfig
from PIL import Image

from detector.commands.config import typed
from detector.console import console, say, warn
from detector.datasets.formats.coco import coco_document
from detector.datasets.layout.tree import INSPECTION
from detector.datasets.reading import read_with_problems
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.files import atomic, new_folder
from detector.media.drawing import contact_sheet, draw
from detector.media.images import UnreadableImageError, read_image
from detector.model.spec import Size, checked_size, height_and_width
from detector.report.inspection import anchor_fit, class_table, note_overlaps, split_table

Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # image, boxes, labels
CELL = 480  # pixels: the long side of a picture on a sheet
NAMED = 30  # files of each kind of problem on the screen


@dataclass(frozen=True)
class Options:
    out: Path | None
    size: Size
    pictures: Annotated[int, Meta(ge=0, le=400)]


def run(cfg: DictConfig) -> None:
    options, source = typed(Options, cfg), typed(DataSource, cfg.data, "data")
    size = height_and_width(checked_size(options.size))
    source.keep_clear_of(options.out)
    dataset, problems = read_with_problems(source)
    training = dataset.splits.get(source.train_split) or next(iter(dataset.splits.values()))
    console.print(split_table(dataset, size), class_table(dataset), soft_wrap=False)
    say(f"\n{anchor_fit(training, size)}\n")
    note_overlaps(dataset, problems)
    if problems.places:
        warn(f"Problems in the data set ({INSPECTION} lists them all):\n{problems.describe(NAMED)}")
    else:
        say("No problems found.")

    out = new_folder(options.out, "inspect")
    (out / "annotations").mkdir()
    _write(out / INSPECTION, problems.listing())
    for split in dataset.splits:
        _write(out / "annotations" / f"{split}.json", json.dumps(coco_document(dataset, split, source.root)))
    if options.pictures:
        _write_pictures(out, cfg, dataset, training, options.pictures)
    say(f"Written to {out}: {', '.join(sorted(path.name for path in out.iterdir()))}")


def _write_pictures(out: Path, cfg: DictConfig, dataset: Dataset, training: Records, count: int) -> None:
    for split, records in dataset.splits.items():
        _write_sheet(out / f"labelled_{split}.jpg", _labelled_samples(records, count), dataset.classes)
    from detector.commands.augmentation import augmented_samples  # its libraries take seconds to import

    _write_sheet(out / "augmented.jpg", augmented_samples(cfg, training, count), dataset.classes)


def _labelled_samples(records: Records, count: int) -> Iterator[Sample]:
    """Images spread evenly through a split, resized before they are drawn on so that captions stay readable."""
    from detector.media.resizing import fitted, resize  # OpenCV, which the tables do not wait for

    for record in records.take(np.unique(np.linspace(0, len(records) - 1, count).astype(int))):
        try:
            picture = read_image(record.path, CELL)[0]
        except UnreadableImageError as error:
            warn(str(error))
            continue
        width, height = fitted(record.width, record.height, CELL)
        scale = (width / record.width, height / record.height) * 2
        yield resize(picture, width, height), record.boxes * scale, record.labels


def _write_sheet(path: Path, samples: Iterable[Sample], classes: Sequence[str]) -> None:
    pictures = [draw(image, boxes, labels, [classes[label] for label in labels]) for image, boxes, labels in samples]
    with atomic(path) as file:
        Image.fromarray(contact_sheet(pictures, CELL)).save(file, "JPEG", quality=90)


def _write(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())
