"""Reading a data set, whatever its format."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.console import say, warn
from detector.datasets.assembly import assemble
from detector.datasets.download import download_voc
from detector.datasets.formats import all_formats, format_named
from detector.datasets.formats.base import Format
from detector.datasets.layout.request import Request, open_set
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Record
from detector.datasets.source import DataSource
from detector.errors import UserError

MAX_NAMED = 10  # files of each kind of problem in the warning
SAME_BOX = 2  # pixels: converters round corners, and count them from 0 or from 1
Examples = dict[Format, str]  # the formats that a set holds, each with one of its files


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
    return _read_one(source, source.root, only)


def _read_one(source: DataSource, root: Path | None, only: Collection[str] | None) -> tuple[Dataset, Problems]:
    request = open_set(source, root, only)
    examples = _formats_in(request)
    if not examples:
        raise _unknown_labels(request)
    if len(examples) == 1:
        [format_] = examples
        say(f"Reading {request.tree.root} as {format_.title}.")
        dataset, problems = assemble(format_, request)
    else:
        dataset, problems = _read_agreeing(examples, replace(request, only=None))
    for note in problems.notes:
        say(note)
    return dataset, problems


def _formats_in(request: Request) -> Examples:
    """The format that the user chose, or else that of the files which the user gave, or else all that are found."""
    if request.source.format != "auto":
        return {format_named(request.source.format): ""}
    formats = all_formats().values()
    for path in filter(None, [request.root_file, *request.given.values()]):
        if opening := [format_ for format_ in formats if format_.opens(path)]:
            return {opening[0]: path}
    found = {format_: file for format_ in formats if (file := format_.find(request.tree))}
    if found:
        return found
    traces = ({format_: file} for format_ in formats if (file := format_.find_trace(request.tree)))
    return next(traces, {})


def _unknown_labels(request: Request) -> UserError:
    file = request.likely_label_file()
    if file is None or not request.tree.images:
        return request.no_labels("")
    titles = ", ".join(format_.title for format_ in all_formats().values())
    return UserError(f"{file} is not in a format that can be read. Export the labels as one of these: {titles}.")


def _read_agreeing(examples: Examples, request: Request) -> tuple[Dataset, Problems]:
    """Read a set that holds several formats, as a converter leaves it. They must give the same boxes."""
    readings: dict[Format, tuple[Dataset, Problems]] = {}
    failures: dict[Format, UserError] = {}
    for format_ in examples:
        try:
            readings[format_] = assemble(format_, request)
        except UserError as error:
            failures[format_] = error

    def described(format_: Format) -> str:
        return f"{format_.title} ({request.problems.short(examples[format_])})"

    def choice(formats: Collection[Format], cause: str) -> UserError:
        keys = " or ".join(sorted(f"data.format={format_.name}" for format_ in formats))
        held = " and ".join(map(described, formats))
        return UserError(f"{request.tree.root} holds labels as {held}, {cause}. Choose with {keys}.")

    if not readings:
        raise choice(examples, "and none can be read as it is")
    images = {format_: _records_by_path(dataset) for format_, (dataset, _) in readings.items()}
    best = max(readings, key=lambda format_: (not _is_numbered(readings[format_][0]), len(images[format_])))
    dataset, problems = readings[best]
    for other in readings.keys() - {best}:
        for path, record in images[other].items():
            if not _same_boxes(images[best].get(path), dataset, record, readings[other][0]):
                raise choice([best, other], f"which differ on {path.name}")
    for format_, failure in failures.items():
        problems.add("Labels in another format passed over", examples[format_], f"({str(failure).splitlines()[0]})")
    say(f"Reading {request.tree.root} as {best.title}.")
    if agreeing := [described(format_) for format_ in readings if format_ is not best]:
        problems.notes.append(f"The same labels are also there as {' and '.join(agreeing)}.")
    return dataset, problems


def _records_by_path(dataset: Dataset) -> dict[Path, Record]:
    return {record.path: record for records in dataset.splits.values() for record in records}


def _is_numbered(dataset: Dataset) -> bool:
    return all(name.isdecimal() for name in dataset.classes)


def _same_boxes(one: Record | None, one_set: Dataset, other: Record, other_set: Dataset) -> bool:
    """Whether every box of either record is also in the other, apart from ignored ones, which converters drop."""
    if one is None:
        return not len(other.boxes)
    same = np.abs(one.boxes[:, None] - other.boxes[None]).max(axis=2, initial=0) <= SAME_BOX
    if not _is_numbered(one_set) and not _is_numbered(other_set):
        names = [one_set.classes[label] for label in one.labels]
        other_names = [other_set.classes[label] for label in other.labels]
        same &= np.array(names, str)[:, None] == np.array(other_names, str)[None]
    return bool((same.any(axis=1) | one.ignore).all() and (same.any(axis=0) | other.ignore).all())
