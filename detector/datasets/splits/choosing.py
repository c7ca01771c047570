"""Choosing the images to train, validate and evaluate on."""

from dataclasses import replace

import numpy as np

from detector.console import say, warn
from detector.datasets.layout.names import SPLITS
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.fingerprints import identical_files
from detector.datasets.splits.holdout import hold_out
from detector.datasets.splits.likeness import find_overlap
from detector.datasets.splits.signatures import Signatures
from detector.errors import UserError


def training_splits(dataset: Dataset, source: DataSource) -> tuple[Records, Records]:
    """Return the images to train on and the images to validate on. Neither holds a test image.

    Copies of validation and test images are left out of training, and their near-copies are counted in a warning.
    """
    train, val = _train_and_val(dataset, source)
    unseen = {"test": dataset.splits.get("test"), "val": val}
    if val is train:  # the set's own val split stays fit to evaluate on, unless it is being trained on by choice
        own = dataset.splits.get("val")
        unseen["val"] = None if own is None or own.listed_in(train).any() else own
    kept = train
    for name, records in unseen.items():
        if records is None:
            continue
        overlap = find_overlap(Signatures.of(records), Signatures.of(kept))
        if overlap.copies_in_training.all():
            warn(f"Every training image is also in the {name} split, so its scores will say nothing of new photos.")
            continue
        kept = leave_out(kept, overlap.copies_in_training, f"training images that are copies of {name} images")
        if warning := replace(overlap, copies=np.zeros_like(overlap.copies)).describe(name):
            warn(warning)
    return kept, kept if val is train else val


def named_split(dataset: Dataset, source: DataSource, name: str) -> Records:
    """Return a split to evaluate on. "val" is what a new run would validate on, whether held out or not."""
    name = usual_name(name)
    can_hold_out = bool(dataset.splits.keys() & {"train", "trainval"})
    if name == "val" and can_hold_out:
        return _train_and_val(dataset, source)[1]
    if name not in dataset.splits:
        choices = [*dataset.splits, "val"] if can_hold_out else dataset.splits
        raise UserError(f"The data set has no {name} split. Set split={' or '.join(dict.fromkeys(choices))}.")
    return dataset.splits[name]


def usual_name(split: str) -> str:
    """Return train, val, trainval or test for another spelling of it, such as "valid"."""
    return SPLITS.get(split, split)


def training_images(dataset: Dataset, source: DataSource) -> tuple[str, Records]:
    """Return the name and the images of the split that `data.train_split` asks for, or of the nearest one."""
    splits = dataset.splits
    if source.train_split in splits:
        return source.train_split, splits[source.train_split]
    if source.train_split == "trainval" and not source.given_splits and {"train", "val"} <= splits.keys():
        return "train and val", Records.merged([*splits["train"], *splits["val"]])
    for name in ("train", "trainval"):
        if name in splits and source.train_split != "val":
            return name, splits[name]
    raise UserError(f"The data set has no {source.train_split} split, only {', '.join(splits)}. Set data.train=PATH.")


def _train_and_val(dataset: Dataset, source: DataSource) -> tuple[Records, Records]:
    """Choose the two splits. It decodes images only to hold some out, so `evaluate` rarely waits for it."""
    name, train = training_images(dataset, source)
    val, test = dataset.splits.get("val"), dataset.splits.get("test")
    train = leave_out(train, also_in(train, test), f"{name} images that are also in test")
    if val is None:
        reason = "The set has no val split"
    elif val.listed_in(train).mean() > 0.5 or (repeats_val := also_in(train, val)).all():
        reason = f"The val split lies inside {name}"
    elif (repeats_test := also_in(val, test)).mean() > 0.5 and not source.val:
        reason = "The val split is made of the test images"
    else:
        reason = ""
        train = leave_out(train, repeats_val, f"{name} images that are also in val")
        val = leave_out(val, repeats_test, "val images that are also in test")

    if source.val_share == 0:
        say("Validating on the training images, as data.val_share is 0.")
        return train, train
    if val is not None and not reason:
        return train, val
    held = hold_out(train, source.val_share)
    if not held.any():
        warn(f"{reason}, and too few different images to hold any out. Validating on the training images.")
        return train, train
    say(
        f"{reason}, so {held.sum():,} of the {len(train):,} {name} images are held out to validate (data.val_share). "
        "Copies of a photo, and frames of a video, stay together."
    )
    return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))


def also_in(records: Records, other: Records | None) -> np.ndarray:
    """Return [N] bool: whether `other` holds each image's file, or an identical one under any name."""
    if other is None:
        return np.zeros(len(records), bool)
    theirs = set(other.paths.tolist())
    for group in identical_files([*records.paths.tolist(), *theirs]):
        if not theirs.isdisjoint(group):
            theirs.update(group)
    return np.array([path in theirs for path in records.paths.tolist()], bool)


def leave_out(records: Records, unwanted: np.ndarray, what: str) -> Records:
    """Drop the images that are marked in `unwanted` and say so, unless none would remain."""
    if not unwanted.any() or unwanted.all():
        return records
    say(f"Left out {unwanted.sum():,} {what}.")
    return records.take(np.flatnonzero(~unwanted))
