"""The lists of images that a run used, which `resume` and `evaluate` keep to.

A run's `splits/` folder holds `train.txt` and `val.txt`, with one path a line. Beside them,
`fingerprints.json` identifies each image by its content, so it is found again after the set was moved.
"""

import json
import os
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from detector.console import say, warn
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.choosing import training_splits
from detector.datasets.splits.fingerprints import fingerprint
from detector.errors import UserError
from detector.files import atomic

FOLDER, FINGERPRINTS = "splits", "fingerprints.json"


def record_splits(folder: Path, train: Records, val: Records) -> None:
    """Write the images of a run into `folder/splits/`. Each file is replaced atomically."""
    lists = {"train": _absolute_paths(train), "val": _absolute_paths(val)}
    fingerprints = {path: fingerprint(path) for paths in lists.values() for path in paths}
    (folder / FOLDER).mkdir(exist_ok=True)
    with atomic(folder / FOLDER / FINGERPRINTS) as file:
        file.write(json.dumps(fingerprints, indent=0).encode())
    for name, paths in lists.items():
        with atomic(folder / FOLDER / f"{name}.txt") as file:
            file.write(os.fsencode("".join(f"{path}\n" for path in paths)))


def recorded_splits(folder: Path, dataset: Dataset, source: DataSource) -> tuple[Records, Records] | None:
    """Return the training and validation images of the run in `folder`, in their order, with today's labels.

    Images that were moved or renamed are found by their content. Deleted ones are left out with a warning,
    and those added since are not used.

    Returns:
        None if the run has recorded no images.

    Raises:
        UserError: if `dataset` lacks most of the run's images.
    """
    if not (folder / FOLDER / "val.txt").is_file():
        return training_splits(dataset, source) if any(folder.glob("*.ckpt")) else None
    fingerprints = json.loads((folder / FOLDER / FINGERPRINTS).read_bytes())
    found = []
    for name in ("train", "val"):
        paths = os.fsdecode((folder / FOLDER / f"{name}.txt").read_bytes()).splitlines()
        records = _find(paths, fingerprints, dataset, name)
        missing = f"The data set lacks {len(paths) - len(records):,} of the {len(paths):,} {name} images of {folder}"
        if 2 * len(records) < len(paths):
            raise UserError(f"{missing}. Set data.root= to where they are now, or start a new run with weights=.")
        if len(records) < len(paths):
            warn(f"{missing}. They are left out.")
        found.append(records)
    say(f"Keeping to the images that are listed in {folder / FOLDER}.")
    return found[0], found[1]


def _find(paths: list[str], fingerprints: dict[str, float], dataset: Dataset, split: str) -> Records:
    """Look each recorded image up in the data set: by its path, or else by its content."""
    places: dict[str, tuple[str, int]] = {}
    for name in sorted(dataset.splits, key=lambda name: name != split):
        for index, path in enumerate(_absolute_paths(dataset.splits[name])):
            places.setdefault(path, (name, index))
    found = {path: places.pop(path) for path in paths if path in places}
    if len(found) < len(paths):
        by_content = defaultdict(list)
        for path in places.keys() - fingerprints.keys():
            by_content[fingerprint(path)].append(path)
        for path in paths:
            if path not in found and (copies := by_content[fingerprints.get(path, -1)]):
                copies.sort(key=lambda copy: (_shared_ending(copy, path), copy))
                found[path] = places[copies.pop()]
    records = Records.of(dataset.splits[found[path][0]][found[path][1]] for path in paths if path in found)
    return records if len(set(records.ids.tolist())) == len(records) else replace(records, ids=records.paths)


def _shared_ending(path: str, other: str) -> int:
    """Count the parts that two paths have in common, from the file's name upwards."""
    pairs = zip(reversed(Path(path).parts), reversed(Path(other).parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _absolute_paths(records: Records) -> list[str]:
    return [os.path.abspath(path) for path in records.paths.tolist()]
