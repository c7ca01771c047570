"""Show what a data set holds and what is wrong with it, or convert it.

  detector inspect data.root=my_photos
  detector inspect data.root=my_photos data.format=yolo data.names=classes.txt size=640 out=checked
  detector inspect data.root=[old_set,new_set.zip] data.classes=[dog,cat] labels=yolo out=pets

data.root        a data set as it lies on disk, or a list of several
data.format      the label format, where a folder holds different labels in several
data.train       a folder, a list of images or a label file; also data.val and data.test
data.names       the class names, where a YOLO set has none
data.rename      {old:new} renames and merges classes
data.classes     the classes to keep
data.unlabelled  skip or background: what an image without labels is
labels           yolo, voc, coco or labelme: make out a copy of the set in this format
size             the input size to judge boxes and anchors by
augment.*        the augmentation to draw, as in train
+experiment      take the data, size and augmentation from an experiment
pictures         samples on each contact sheet; 0 draws none
out              where problems.txt, the contact sheets and the labels go
"""

import json
import os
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
from detector.datasets.writing import check_writable, write_dataset
from detector.files import atomic, new_folder
from detector.media.drawing import contact_sheet, draw
from detector.media.images import UnreadableImageError, read_image
from detector.model.spec import Size, checked_size, height_and_width
from detector.report.inspection import anchor_fit, class_table, note_overlaps, split_table

Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # image, boxes, labels
CELL = 480  # pixels: the long side of a picture on a contact sheet
MAX_NAMED = 30  # files of each kind of problem on the screen


@dataclass(frozen=True)
class Options:
    """The command's own keys. conf/inspect.yaml explains each."""

    out: Path | None
    labels: str | None
    size: Size
    pictures: Annotated[int, Meta(ge=0, le=400)]


def run(cfg: DictConfig) -> None:
    options, source = typed(Options, cfg), typed(DataSource, cfg.data, "data")
    size = height_and_width(checked_size(options.size))
    source.keep_clear_of(options.out)
    if options.labels:
        check_writable(options.labels)
    dataset, problems = read_with_problems(source)
    training = dataset.splits.get(source.train_split) or next(iter(dataset.splits.values()))
    console.print(split_table(dataset, size), class_table(dataset), soft_wrap=False)
    say(f"\n{anchor_fit(training, size)}\n")
    note_overlaps(dataset, problems)
    if problems.places:
        warn(f"Problems in the data set ({INSPECTION} lists them all):\n{problems.describe(MAX_NAMED)}")
    else:
        say("No problems found.")

    out = new_folder(options.out, "inspect")
    _write(out / INSPECTION, problems.listing())
    if options.labels:
        write_dataset(dataset, options.labels, out)
    else:
        _write_annotations(out / "annotations", dataset, source.roots)
    if options.pictures:
        _write_pictures(out, cfg, dataset, training, options.pictures)
    say(f"Written to {out}: {', '.join(sorted(path.name for path in out.iterdir()))}")


def _write_annotations(folder: Path, dataset: Dataset, roots: list[Path]) -> None:
    """Write what was read as COCO files that point to the images where they lie."""
    folder.mkdir()
    root = roots[0] if len(roots) == 1 else None
    moves_with_set = root is not None and folder.absolute().is_relative_to(root.absolute())
    for split in dataset.splits:
        document = coco_document(dataset, split, root)
        for image in document["images"] if moves_with_set else ():
            if not os.path.isabs(image["file_name"]):  # an image under the root
                image["path"] = os.path.relpath(image["path"], folder).replace(os.sep, "/")
        _write(folder / f"{split}.json", json.dumps(document))


def _write_pictures(out: Path, cfg: DictConfig, dataset: Dataset, training: Records, count: int) -> None:
    for split, records in dataset.splits.items():
        _write_sheet(out / f"labelled_{split}.jpg", _labelled_samples(records, count), dataset.classes)
    from detector.commands.augmentation import augmented_samples  # its libraries take seconds to import

    _write_sheet(out / "augmented.jpg", augmented_samples(cfg, training, count), dataset.classes)


def _labelled_samples(records: Records, count: int) -> Iterator[Sample]:
    """Images spread evenly through a split, resized before they are drawn on so that captions stay readable."""
    from detector.media.resizing import fitted, resize  # this imports OpenCV, which the tables do not need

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
