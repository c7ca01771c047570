"""Choosing the images to score a model on, in keeping with the run that trained it."""

from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.console import say
from detector.datasets.reading import read_dataset
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.choosing import also_in, leave_out, named_split, usual_name
from detector.datasets.splits.recording import OtherImagesError, overlap_with_training, recorded_splits
from detector.datasets.splits.settings import saved_source
from detector.errors import UserError

CLASS_KEYS = ("rename", "classes")


class ScoredSplit(NamedTuple):
    """The images to score, with the data set and the name of the split that they come from."""

    dataset: Dataset
    name: str
    records: Records


def completed_from_run(source: DataSource, run: Path | None) -> DataSource:
    """Fill in the `data.*` keys that `source` leaves at their defaults from the run in the folder `run`.

    For the run's own data set, or where `source` names none, that is every key. For another set it is only those
    that say what the model's classes are. A renaming in `source` adds to the run's.
    """
    saved = saved_source(run) if run else None
    if saved is None:
        return source
    is_same_set = [root.resolve() for root in source.roots] == [root.resolve() for root in saved.roots]
    names_no_set = not (source.roots or source.given_splits or source.download)
    keys = [field.name for field in fields(DataSource) if is_same_set or names_no_set or field.name in CLASS_KEYS]
    unset = [key for key in keys if getattr(source, key) == getattr(DataSource(), key)]
    completed = replace(source, **{key: getattr(saved, key) for key in unset})
    if not saved.rename and not saved.classes:
        return completed
    return replace(completed, rename={**saved.new_names, **source.new_names}, inherited=True)


def split_to_score(source: DataSource, split: str | None, run: Path | None = None) -> ScoredSplit:
    """Read a data set, and choose the images to score.

    Args:
        split: train, val, trainval or test. None is test where the set has one of its own, or else val.
        run: the folder of the run that trained the model. Its train and val splits are the images that it used.
    """
    split = usual_name(split) if split else None
    dataset = read_dataset(source, ["test"] if split == "test" else None)
    name = split or _default_split(dataset)
    records = _from_run(run, dataset, source, name) if run and name != "test" else None
    if records is None:
        # A set that the run never saw, and that has no splits, needs no hold-out: all of it is new to the model.
        is_whole = run is not None and split is None and dataset.splits.keys() == {"train"}
        records = dataset.splits["train"] if is_whole else named_split(dataset, source, name)
        if run and name == "val" and (overlap := overlap_with_training(run, records)):
            records = leave_out(records, overlap.copies, "val images that the model was trained on")
    if records.ignore.all():
        raise UserError(f"The {name} split has no boxes to score against. Choose another split=.")
    say(f"Scoring {len(records):,} {name} images.")
    return ScoredSplit(dataset, name, records)


def _default_split(dataset: Dataset) -> str:
    test, train = dataset.splits.get("test"), dataset.splits.get("train") or dataset.splits.get("trainval")
    if test is None:
        return "val"
    if train is not None and np.all(also_in(train, test)):
        say("The test split repeats the training images, so the val split is scored.")
        return "val"
    return "test"


def _from_run(run: Path, dataset: Dataset, source: DataSource, name: str) -> Records | None:
    """Return the run's own images of this split, unless the user has named others or this is another data set."""
    given, saved = source.given_splits.get(name), saved_source(run)
    if given and (saved is None or given.resolve() != saved.given_splits.get(name, Path()).resolve()):
        return None
    with suppress(OtherImagesError):
        if name in ("train", "val", "trainval") and (recorded := recorded_splits(run, dataset, source)):
            train, val = recorded
            if name == "trainval":
                return Records.merged([*train, *val])
            return train if name == "train" else val
    return None
