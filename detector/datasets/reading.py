"""Reading what the `data.*` keys describe: one data set or several, in any formats."""

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from detector.console import say, warn
from detector.datasets.classes import note_similar_names, with_chosen_classes
from detector.datasets.download import download_voc
from detector.datasets.formats.yolo.names import user_names
from detector.datasets.joining import joined
from detector.datasets.layout.files import is_inside
from detector.datasets.problems import Problems
from detector.datasets.recognition import holds_chosen_format, is_numbered, read_one
from detector.datasets.records import Dataset
from detector.datasets.source import DataSource

MAX_NAMED = 10  # files of each kind of problem in the warning


def read_dataset(source: DataSource, only: Collection[str] | None = None) -> Dataset:
    """Read a data set, and warn of its problems.

    Args:
        source: where the set lies and how to read it.
        only: the splits that are needed. Others may then be left out, to save time.
    """
    dataset, problems = read_with_problems(source, only)
    if problems.places:
        warn(f"Problems in the data set (`detector inspect` lists them all):\n{problems.describe(MAX_NAMED)}")
    return dataset


def read_with_problems(source: DataSource, only: Collection[str] | None = None) -> tuple[Dataset, Problems]:
    """Like `read_dataset`, but return the problems in place of printing them."""
    if source.download and not source.roots and not source.given_splits:
        source = replace(source, root=download_voc())
    roots = list({os.path.realpath(root): root for root in source.roots}.values())
    with _without_garbage_collection():
        if len(roots) > 1:
            dataset, problems = _read_several(source, roots)
        else:
            dataset, problems = read_one(source, next(iter(roots), None), only)
    chosen = with_chosen_classes(dataset, source)
    note_similar_names(chosen, dataset.classes, source, problems)
    return chosen, problems


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading keeps several objects for each image. Searching them for cycles makes large sets slower per image."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_several(source: DataSource, roots: list[Path]) -> tuple[Dataset, Problems]:
    """Read each set on its own, and join them. A split that the user gave replaces that split of them all."""
    owners = {split: _owner_of(path, roots) for split, path in source.given_splits.items()}
    names = user_names(source.names) if source.names else {}
    datasets, problems = {}, Problems(os.getcwd())
    for root in roots:
        others = {split for split, owner in owners.items() if owner != root}
        own_source = replace(source, names=None, **dict.fromkeys(others))  # type: ignore[arg-type]
        if source.format != "auto" and not holds_chosen_format(own_source, root):  # the choice was for another set
            own_source = replace(own_source, format="auto")
        dataset, own_problems = read_one(own_source, root, None)
        problems.extend(own_problems, str(root))
        replaced = {*others, "trainval"} if "train" in others else others
        splits = {split: records for split, records in dataset.splits.items() if split not in replaced}
        classes = dataset.classes
        if is_numbered(dataset):  # the other sets keep their own names, as their numbers may mean other classes
            classes = tuple(names.get(int(name), name) for name in classes)
        skipped = {split: paths for split, paths in dataset.skipped.items() if split not in replaced}
        datasets[root] = Dataset(classes, splits, skipped=skipped)
    dataset = joined(datasets, list(names.values()))
    if "val" in dataset.splits and not source.val:
        for root in (root for root in roots if "val" not in datasets[root].splits):
            say(f"{root} has no val split, so validation uses the other sets' images alone.")
    return dataset, problems


def _owner_of(split_path: Path, roots: list[Path]) -> Path:
    """The set that a given split is read with: the one that holds it, or else the first."""
    holders = [root for root in roots if is_inside(os.path.abspath(split_path), os.path.abspath(root))]
    return next(iter(holders or [root for root in roots if os.path.exists(root / split_path)]), roots[0])
