"""Joining several data sets into one, by class name."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from detector.datasets.classes import relabelled
from detector.datasets.layout.names import SPLIT_ORDER
from detector.datasets.records import Dataset, Records
from detector.errors import UserError


def joined(datasets: Mapping[Path, Dataset], first_classes: Sequence[str] = ()) -> Dataset:
    """Join sets split by split.

    Args:
        datasets: each set by its root.
        first_classes: the classes to put first. The others follow in the order in which the sets name them.
    """
    _check_disjoint(datasets)
    classes = tuple(dict.fromkeys([*first_classes, *(name for part in datasets.values() for name in part.classes)]))
    needs_trainval = any("trainval" in dataset.splits for dataset in datasets.values())
    parts = []
    for dataset in datasets.values():
        splits = {split: relabelled(records, dataset.classes, classes) for split, records in dataset.splits.items()}
        parts.append(_comparable_splits(splits, needs_trainval))
    by_split = {split: [part[split] for part in parts if len(part.get(split, ()))] for split in SPLIT_ORDER}
    skipped: dict[str, list[str]] = {}
    for split, paths in chain.from_iterable(dataset.skipped.items() for dataset in datasets.values()):
        skipped.setdefault(split, []).extend(paths)
    merged = {split: Records.merged(chain(*each)) for split, each in by_split.items() if each}
    return Dataset(classes, merged, skipped=skipped)


def _check_disjoint(datasets: Mapping[Path, Dataset]) -> None:
    owners: dict[str, Path] = {}
    for root, dataset in datasets.items():
        for path in (path for records in dataset.splits.values() for path in records.paths.tolist()):
            if owners.setdefault(path, root) != root:
                raise UserError(f"{owners[path]} and {root} both label {path}. Give only one of them in data.root.")


def _comparable_splits(splits: dict[str, Records], needs_trainval: bool) -> dict[str, Records]:
    """Make one set's splits mean what the others' do, so that joining neither loses nor leaks its images."""
    val = splits.get("val")
    if val is not None and any(val.listed_in(splits.get(other)).mean() > 0.5 for other in ("train", "test")):
        val = None  # only another name for that split
    train = splits.get("train")
    if train is None and "trainval" in splits:
        train = splits["trainval"].take(np.flatnonzero(~splits["trainval"].listed_in(val)))
    result = {"train": train, "val": val, "trainval": splits.get("trainval"), "test": splits.get("test")}
    if needs_trainval and result["trainval"] is None and train is not None:
        result["trainval"] = train if val is None else Records.merged([*train, *val])
    return {split: records for split, records in result.items() if records is not None}
