"""Choosing the images to train, validate and evaluate on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.console import say, warn
from detector.datasets.layout.names import SPLITS
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.fingerprints import fingerprint
from detector.errors import UserError, some


def training_splits(dataset: Dataset, source: DataSource) -> tuple[Records, Records]:
    """The images to train on, and those to choose checkpoints by, which are never the test split's."""
    name, train = _training_images(dataset, source)
    if source.val_share == 0:
        say("Validating on the training images, as data.val_share is 0.")
        return train, train
    val, test = dataset.splits.get("val"), dataset.splits.get("test")
    train = _without(train, test, f"{name} images that are also in test")
    if val is None:
        reason = "The set has no val split"
    elif _within(val, train).mean() > 0.5:
        reason = f"The val split lies inside {name}"
    elif _within(val, test).mean() > 0.5 and not source.val:
        reason = "The val split is made of the test images"
    else:
        val = _without(val, test, "val images that are also in test")
        return _without(train, val, f"{name} images that are also in val"), val
    held = _held_out(train, source.val_share)
    if not held.any():
        warn(f"{reason}, and too few images to hold any out. Validating on the training images.")
        return train, train
    say(f"{reason}, so {held.sum():,} of the {len(train):,} {name} images are held out to validate (data.val_share).")
    return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))


def named_split(dataset: Dataset, source: DataSource, name: str) -> Records:
    """A split to evaluate on. "val" is what training validates on, held out or not."""
    name = SPLITS.get(name, name)
    if name == "val" and dataset.splits.keys() & {"train", "trainval"}:
        return training_splits(dataset, source)[1]
    if name not in dataset.splits:
        choices = [*dataset.splits, "val"] if dataset.splits.keys() & {"train", "trainval"} else dataset.splits
        raise UserError(f"The data set has no {name} split. Set split={' or '.join(dict.fromkeys(choices))}.")
    return dataset.splits[name]


def labels_by_name(classes: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """For each of `classes`, the label of that name in `wanted`, or -1. One is a model's, the other a data set's."""
    index = {name: label for label, name in enumerate(wanted)}
    if index.keys().isdisjoint(classes):
        raise UserError(
            f"The data set and the model share no class: one has {some(classes, 5)}; the other {some(wanted, 5)}. "
            "Classes are matched by name, which Darknet weights take from names=."
        )
    return np.array([index.get(name, -1) for name in classes], np.int64)


def with_classes(records: Records, their_classes: Sequence[str], wanted_classes: Sequence[str]) -> Records:
    """Renumber labels by name. Boxes of a class that is not wanted are dropped, with a warning."""
    labels = labels_by_name(their_classes, wanted_classes)[records.labels]
    keep = labels >= 0
    if not keep.all():
        unknown = [their_classes[label] for label in np.unique(records.labels[~keep])]
        warn(f"Left out {(~keep).sum():,} boxes of classes that the model lacks: {some(unknown)}.")
    starts = np.concatenate([[0], keep.cumsum()])[records.starts]
    return replace(records, starts=starts, boxes=records.boxes[keep], labels=labels[keep], ignore=records.ignore[keep])


def _training_images(dataset: Dataset, source: DataSource) -> tuple[str, Records]:
    splits = dataset.splits
    if source.train_split in splits:
        return source.train_split, splits[source.train_split]
    if source.train_split == "trainval" and not source.given_splits and {"train", "val"} <= splits.keys():
        train, val = splits["train"], splits["val"]
        joined = Records.of([*train, *val.take(np.flatnonzero(~_within(val, train)))])
        return "train and val", joined if len({*joined.ids}) == len(joined) else replace(joined, ids=joined.paths)
    for name in ("train", "trainval"):
        if name in splits and source.train_split != "val":
            return name, splits[name]
    raise UserError(f"The data set has no {source.train_split} split, only {', '.join(splits)}. Set data.train=PATH.")


def _held_out(records: Records, share: float) -> np.ndarray:
    """[I] bool. Each image's own content decides, so neither a seed nor other images can move it."""
    ranks = np.array([fingerprint(path) for path in records.paths.tolist()])
    labelled = ranks[np.diff(records.starts) > 0]
    distinct = np.unique(labelled if len({*labelled}) > 1 else ranks)
    if len(distinct) < 2:
        return np.zeros(len(ranks), bool)
    return ranks <= np.clip(share, distinct[0], distinct[-2])  # in a tiny set, each side still gets some objects


def _within(records: Records, other: Records | None) -> np.ndarray:
    paths = set() if other is None else set(other.paths.tolist())
    return np.array([path in paths for path in records.paths.tolist()], bool)


def _without(records: Records, other: Records | None, what: str) -> Records:
    shared = _within(records, other)
    if not shared.any() or shared.all():
        return records
    say(f"Left out {shared.sum():,} {what}.")
    return records.take(np.flatnonzero(~shared))
