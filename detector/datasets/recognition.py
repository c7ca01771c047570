"""Recognising the format of one data set, which may be zipped or hold its labels in several formats."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.console import say
from detector.datasets.checking.assembly import assemble
from detector.datasets.formats import all_formats, format_named
from detector.datasets.formats.base import Format
from detector.datasets.layout.archives import is_unpacked, is_zip, unpacked
from detector.datasets.layout.request import Request, open_set
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Record
from detector.datasets.source import DataSource
from detector.errors import UserError

SAME_BOX = 2  # pixels: converters round corners, and count them from 0 or from 1
SELF_CONTAINED = (".tfrecord", ".tfrecords", ".record", ".parquet", ".h5")  # files that also hold the images
Examples = dict[Format, str]  # the formats that a set holds, each with one of its files


def read_one(source: DataSource, root: Path | None, only: Collection[str] | None) -> tuple[Dataset, Problems]:
    """Recognise and read the set at `root`. `only` names the splits that are needed, or is None for all."""
    request = open_set(source, root, only)
    tree, examples = request.tree, _formats_in(request)
    archives = [path for path in tree.files(".zip") if is_zip(path) and not is_unpacked(path)]
    if archives and not (tree.images or examples):  # the folder holds nothing but the download
        return read_one(source, Path(archives[0] if len(archives) == 1 else unpacked(archives)), only)
    if archives and not (tree.images and examples) and not request.root_file:  # the images or the labels are zipped
        tree.include_as_root(unpacked(archives))
        examples = _formats_in(request)
    if not examples and (converted := _converted_set(request)):
        return read_one(source, converted, only)
    if not examples and source.format != "auto":
        examples = {format_named(source.format): ""}
    if not examples:
        file = request.likely_label_file()
        may_hold_labels = file and (tree.images or file.endswith(SELF_CONTAINED))
        raise _unknown_format(file) if file and may_hold_labels else request.no_labels("")
    if len(examples) == 1:
        [format_] = examples
        say(f"Reading {request.tree.root} as {format_.title}.")
        dataset, problems = assemble(format_, request)
    else:
        dataset, problems = _read_agreeing(examples, replace(request, only=None))
    for note in problems.notes:
        say(note)
    return dataset, problems


def holds_chosen_format(source: DataSource, root: Path) -> bool:
    """Whether the set at `root` has labels in the format that `data.format` names."""
    return bool(_formats_in(open_set(source, root, None)))


def _formats_in(request: Request) -> Examples:
    """The format of the files that the user gave, or else all that are found. `data.format` rules out the others."""
    chosen = request.source.format
    formats = list(all_formats().values()) if chosen == "auto" else [format_named(chosen)]
    for path in filter(None, [request.root_file, *request.given.values()]):
        if opening := [format_ for format_ in formats if format_.opens(path)]:
            return {opening[0]: path}
        if path.lower().endswith((".json", ".csv", ".tsv")):
            if chosen == "auto":
                raise _unknown_format(path)
            return {formats[0]: path}
    found = {format_: file for format_ in formats if (file := format_.find(request.tree))}
    if found:
        return found
    traces = ({format_: file} for format_ in formats if (file := format_.find_trace(request.tree)))
    return next(traces, {})


def _converted_set(request: Request) -> Path | None:
    """The folder that `inspect` wrote inside a set, if it has the labels that the set itself lacks."""
    source = replace(request.source, train=None, val=None, test=None)
    folders = [Path(folder) for folder in request.tree.inspections]
    folders = [folder for folder in folders if _formats_in(open_set(source, folder, None))]
    if len(folders) > 1:
        raise UserError(f"{folders[0]} and {folders[1]} both hold converted labels. Give one of them as data.root.")
    return next(iter(folders), None)


def _unknown_format(file: str) -> UserError:
    titles = ", ".join(format_.title for format_ in all_formats().values())
    if file.lower().endswith((".xlsx", ".xls", ".ods")):
        return UserError(f"{file} is a workbook, which cannot be read. Save its table as CSV, in UTF-8.")
    if file.lower().endswith((".csv", ".tsv")):
        return UserError(f"{file} has no header that names its columns, such as filename,class,xmin,ymin,xmax,ymax.")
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
    best = max(readings, key=lambda format_: (not is_numbered(readings[format_][0]), len(images[format_])))
    dataset, problems = readings[best]
    by_stem = {path.stem: record for path, record in images[best].items()}
    for other in (format_ for format_ in readings if format_ is not best):
        for path, record in images[other].items():
            counterpart = images[best].get(path) or by_stem.get(path.stem)  # a converter may have copied the images
            if not _same_boxes(counterpart, dataset, record, readings[other][0]):
                raise choice([best, other], f"which differ on {path.name}")
    for format_, failure in failures.items():
        problems.add("Labels in another format passed over", examples[format_], f"({str(failure).splitlines()[0]})")
    say(f"Reading {request.tree.root} as {best.title}.")
    if agreeing := [described(format_) for format_ in readings if format_ is not best]:
        problems.notes.append(f"The same labels are also there as {' and '.join(agreeing)}.")
    return dataset, problems


def _records_by_path(dataset: Dataset) -> dict[Path, Record]:
    return {record.path: record for records in dataset.splits.values() for record in records}


def is_numbered(dataset: Dataset) -> bool:
    """Whether a set has only numbers for class names, as YOLO labels without a list of names have."""
    return all(name.isdecimal() for name in dataset.classes)


def _same_boxes(one: Record | None, one_set: Dataset, other: Record, other_set: Dataset) -> bool:
    """Whether every box of either record is also in the other, apart from ignored ones, which converters drop."""
    if one is None:
        return not len(other.boxes)
    same = np.abs(one.boxes[:, None] - other.boxes[None]).max(axis=2, initial=0) <= SAME_BOX
    if not is_numbered(one_set) and not is_numbered(other_set):
        names = [one_set.classes[label] for label in one.labels]
        other_names = [other_set.classes[label] for label in other.labels]
        same &= np.array(names, str)[:, None] == np.array(other_names, str)[None]
    return bool((same.any(axis=1) | one.ignore).all() and (same.any(axis=0) | other.ignore).all())
