"""Running a teacher over the unlabelled photos and the training images, once."""

import os
from collections.abc import Sequence
from os import PathLike
from typing import Protocol

import numpy as np
from rich.progress import track

from detector.console import console, say, warn
from detector.datasets.records import Dataset, Record, Records
from detector.datasets.splits.recording import overlap_with_training
from detector.datasets.splits.settings import run_folder_of
from detector.errors import UserError, some
from detector.inference.detector import Detector
from detector.teaching.boxes import DOUBTFUL_FRACTION, pseudo_labelled, without_regions
from detector.teaching.labels import TeacherLabels
from detector.teaching.photos import (
    Places,
    find_photos,
    fingerprints_of,
    new_files,
    scored_splits,
    without_near_copies,
)

Teacher = Detector | str | PathLike[str]
PROGRESS_LINES = 10  # in a log, which cannot show a bar
MIN_IMAGES_PER_LINE = 500


class HasDataset(Protocol):
    """What `teach` needs of a `DetectionDataModule`."""

    dataset: Dataset


def teach(
    data: Dataset | HasDataset, teacher: Teacher, unlabelled: Places = None, conf: float | None = None
) -> Dataset:
    """Return the data set with more training images: unlabelled photos, with the boxes that a teacher finds in them.

    The training images keep their labels, and the teacher's boxes that match none of those become ignored regions.
    The validation and test images, and their near-copies, are never added.

    >>> data = DetectionDataModule("my_photos")
    >>> teach(data, "runs/large", "new_photos")

    Args:
        data: A `DetectionDataModule`, which then loads the result; or a `Dataset` with a "train" split.
        teacher: A `Detector`, or anything that `Detector.load` opens. It must have all of the data set's classes.
        unlabelled: A folder of photos, a text file that lists them, or several. None stands for the data set's own
            images that were skipped for having no labels.
        conf: The lowest score of a box to learn. None is the teacher's own, which had its best validation F1.
    """
    if not isinstance(data, Dataset):
        data.dataset = teach(data.dataset, teacher, unlabelled, conf)
        return data.dataset
    labels = label_photos(data, teacher, unlabelled, conf)
    return labels.added_to(data, labels.photos(data, unlabelled))


def label_photos(
    dataset: Dataset, teacher: Teacher, unlabelled: Places = None, conf: float | None = None
) -> TeacherLabels:
    """Run the teacher, and return its labels in a form that can be saved. `teach` explains the arguments."""
    if conf is not None and not 0 < conf <= 1:
        raise UserError(f"conf={conf} does not work: it is a score above 0, and at most 1.")
    given = find_photos(unlabelled, dataset)
    teacher = teacher if isinstance(teacher, Detector) else Detector.load(teacher)
    _require_classes(teacher, dataset)
    _warn_of_seen_images(teacher, dataset)
    conf = teacher.spec.conf if conf is None else conf

    new = new_files(given, dataset)
    train = [os.path.abspath(path) for path in dataset.splits["train"].paths.tolist()]
    say(f"The teacher is labelling {len(new):,} photos, and checking the {len(train):,} training images.")
    found, errors = _detect(teacher, [*new, *train], dataset.classes, conf)
    readable = Records.of(found[path] for path in new if path in found)
    photos = without_near_copies(readable, dataset)
    if errors:
        warn(f"The teacher skipped {len(errors):,} unreadable photos. {' '.join(map(str, errors[:3]))}")
    if repeats := (len(given) - len(new)) + (len(readable) - len(photos)):
        say(
            f"Left out {repeats:,} of the {len(given):,} unlabelled photos: copies of each other or of labelled "
            "images, and near-copies of validation or test images."
        )
    _report(photos, conf, were_named=bool(unlabelled))

    images = Records.of([*photos, *(without_regions(found[path]) for path in train if path in found)])
    is_labelled = np.arange(len(images)) >= len(photos)
    return TeacherLabels(teacher.classes, images, np.array(fingerprints_of(images.paths.tolist())), is_labelled)


def _require_classes(teacher: Detector, dataset: Dataset) -> None:
    if lacking := [name for name in dataset.classes if name not in teacher.classes]:
        raise UserError(
            f"The teacher has no class {some(lacking, 5)}, and would teach such objects as background. "
            f"It has {some(teacher.classes, 5)}. Choose another teacher, or use data.rename or data.classes."
        )


def _warn_of_seen_images(teacher: Detector, dataset: Dataset) -> None:
    run = run_folder_of(teacher.file) if teacher.file else None
    for name, records in scored_splits(dataset).items():
        if run and (overlap := overlap_with_training(run, records)) and overlap.copies.any():
            warn(
                f"The teacher was trained on {overlap.copies.sum():,} of the {len(records):,} {name} images, "
                f"so the student's {name} scores may be too high."
            )


def _detect(
    teacher: Detector, paths: Sequence[str], classes: Sequence[str], conf: float
) -> tuple[dict[str, Record], list[UserError]]:
    """Return each readable image with the teacher's labels, by its path, and the errors of the others."""
    found: dict[str, Record] = {}
    errors: list[UserError] = []
    lowest = DOUBTFUL_FRACTION * conf
    results = teacher.stream(list(paths), lowest, multi_label=False, on_error=errors.append, classes=classes)
    shown = track(results, "Labelling", len(paths), console=console, transient=True, disable=not console.is_terminal)
    per_line = max(len(paths) // PROGRESS_LINES, MIN_IMAGES_PER_LINE)
    for done, result in enumerate(shown, 1):
        found[str(result.origin)] = pseudo_labelled(result, conf)
        if done % per_line == 0 and not console.is_terminal:
            say(f"Labelled {done:,} of {len(paths):,} images.")
    return found, errors


def _report(photos: Records, conf: float, were_named: bool) -> None:
    if were_named and not len(photos):
        raise UserError("None of the unlabelled photos is both new and readable. Set unlabelled= to other photos.")
    if not len(photos):
        warn(
            "There are no unlabelled photos, so the teacher only marks objects that the labels have missed. "
            "Set unlabelled=FOLDER, or data.unlabelled=skip if the data set has images that await labels."
        )
    elif photos.ignore.all():
        warn(f"The teacher is sure of no object in the {len(photos):,} photos, so they teach only background.")
    else:
        say(
            f"The teacher found {(~photos.ignore).sum():,} boxes with a score of {conf:.2f} or more in "
            f"{len(photos):,} photos, and {photos.ignore.sum():,} doubtful regions, which training ignores."
        )
