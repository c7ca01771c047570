"""The record of the images that a run used, which `resume` and `evaluate` keep to.

A run's `splits/` folder holds `train.txt` and `val.txt`, with one path a line. Beside each, an `.npz` file holds the
images' signatures. They find an image again after it was moved, and tell whether another image was trained on.
The photos that a teacher labelled are listed apart, in `unlabelled.txt`, since the data set does not hold them.
"""

import os
from collections import defaultdict
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from detector.console import say, warn
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.fingerprints import fingerprint
from detector.datasets.splits.likeness import Overlap, find_overlap
from detector.datasets.splits.migration import splits_of_first_release
from detector.datasets.splits.signatures import Signatures
from detector.errors import UserError
from detector.files import atomic

FOLDER = "splits"
UNLABELLED = "unlabelled"


class OtherImagesError(UserError):
    """A data set lacks most of the images that a run used."""


def record_splits(folder: Path, train: Records, val: Records, unlabelled: Records | None = None) -> None:
    """Write the images of a run into `folder/splits/`. Each file is replaced atomically."""
    (folder / FOLDER).mkdir(exist_ok=True)
    for split, records in ((UNLABELLED, unlabelled), ("train", train), ("val", val)):
        if not records:
            for suffix in (".npz", ".txt"):
                (folder / FOLDER / split).with_suffix(suffix).unlink(missing_ok=True)
            continue
        signatures = Signatures.of(records)
        with atomic(folder / FOLDER / f"{split}.npz") as file:
            np.savez_compressed(file, **vars(signatures))
        with atomic(folder / FOLDER / f"{split}.txt") as file:
            file.write(os.fsencode("".join(f"{path}\n" for path in signatures.paths.tolist())))


def recorded_splits(folder: Path, dataset: Dataset, source: DataSource) -> tuple[Records, Records] | None:
    """Return the training and validation images of the run in `folder`, in their order, with today's labels.

    Images that were moved or renamed are found by their content. Deleted ones are left out with a warning,
    and those added since are not used.

    Returns:
        None if the run has not chosen its images yet.

    Raises:
        OtherImagesError: if `dataset` lacks most of the run's images.
    """
    if not (folder / FOLDER / "val.txt").is_file():  # it is written last, and before any checkpoint
        return splits_of_first_release(folder, dataset, source) if any(folder.glob("*.ckpt")) else None
    recorded = {split: _read_signatures(folder, split) for split in ("train", "val")}
    known = {path for signatures in recorded.values() for path in signatures.paths.tolist()}
    found = {split: _find(signatures, dataset, split, known) for split, signatures in recorded.items()}
    lacking = {split: len(recorded[split]) - len(found[split]) for split in found}
    counts = " and ".join(f"{lacking[split]:,} of the {len(recorded[split]):,} {split} images" for split in found)
    if not all(found.values()) or sum(lacking.values()) > sum(map(len, found.values())):
        raise OtherImagesError(
            f"The data set lacks {counts} of the run in {folder}. "
            "Set data.root= to where they are now, or start a new run from its model with weights=."
        )
    say(f"Keeping to the images that are listed in {folder / FOLDER}. Any that were added since are not used.")
    if any(lacking.values()):
        warn(f"{counts} of the run are no longer in the data set.")
    return found["train"], found["val"]


def overlap_with_training(folder: Path, records: Records) -> Overlap | None:
    """Find out which of these images the run in `folder` has trained on. Return None if it has no record."""
    if not (folder / FOLDER / "train.npz").is_file():
        return None
    trained = _read_signatures(folder, "train")
    if (folder / FOLDER / f"{UNLABELLED}.npz").is_file():
        trained += _read_signatures(folder, UNLABELLED)
    return find_overlap(Signatures.of(records), trained)


def _read_signatures(folder: Path, split: str) -> Signatures:
    path = folder / FOLDER / f"{split}.npz"
    try:
        with np.load(path) as arrays:
            return Signatures(**arrays)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise UserError(f"{path} is missing or damaged, so the run's images are unknown. Restore it.") from error


def _find(recorded: Signatures, dataset: Dataset, split: str, known: set[str]) -> Records:
    """Look each recorded image up in the data set: by its path, or else by its content.

    Args:
        split: the split to take an image's labels from, if several list it.
        known: all the paths that the run recorded. None of them can be another image's new place.
    """
    places: dict[str, tuple[Records, int]] = {}
    for name in sorted(dataset.splits, key=lambda name: name != split):
        for index, path in enumerate(dataset.splits[name].paths.tolist()):
            places.setdefault(os.path.abspath(path), (dataset.splits[name], index))
    paths = recorded.paths.tolist()
    found = {path: path for path in paths if path in places}
    if len(found) < len(paths):
        contents = zip(paths, recorded.fingerprints.tolist(), strict=True)
        lost = {path: content for path, content in contents if path not in found}
        found |= _new_paths(lost, {path: fingerprint(path) for path in places.keys() - known})
    located = (places[found[path]] for path in paths if path in found)
    return Records.merged(records[index] for records, index in located)


def _new_paths(lost: dict[str, float], unclaimed: dict[str, float]) -> dict[str, str]:
    """Pair lost paths with unclaimed ones of the same fingerprint. Among identical files, like names come first."""
    moved: dict[str, str] = {}
    for depth in (3, 2, 1, 0):  # how many parts of the path must agree, from the file's name upwards
        waiting = defaultdict(list)
        for path in sorted(unclaimed.keys() - moved.values(), reverse=True):
            waiting[unclaimed[path], Path(path).parts[::-1][:depth]].append(path)
        for path, content in lost.items():
            if path not in moved and (copies := waiting[content, Path(path).parts[::-1][:depth]]):
                moved[path] = copies.pop()
    return moved
