"""From a folder to a data set, under one policy: skip and name what is isolated, refuse what may spoil it all."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from detector.console import say, warn
from detector.datasets.checks import all_unreadable, checked_records
from detector.datasets.discovery import Labelling, Members, detect_format, open_tree
from detector.datasets.download import download_voc
from detector.datasets.formats.manifests import read_coco
from detector.datasets.formats.sheet import Sheet
from detector.datasets.formats.sidecars import read_voc, read_yolo
from detector.datasets.formats.yolo_config import given_names
from detector.datasets.orientation import in_doubt, settle_frames
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.tree import SPLIT_ORDER, Tree, stem_of
from detector.errors import UserError
from detector.media.images import Header, UnreadableImageError, read_header

READERS = {"voc": read_voc, "coco": read_coco, "yolo": read_yolo}
NAMED = 10  # files of each kind of problem in the warning


def read_dataset(source: DataSource, only: Collection[str] | None = None) -> Dataset:
    """Read a set and warn of its problems. With `only`, splits that those do not depend on may be left out."""
    dataset, problems = read_with_problems(source, only)
    if problems.places:
        warn(f"Problems in the data set (`detector inspect` lists them all):\n{problems.describe(NAMED)}")
    return dataset


def read_with_problems(source: DataSource, only: Collection[str] | None = None) -> tuple[Dataset, Problems]:
    if source.download and source.root is None and not source.given_splits:
        source = replace(source, root=download_voc())
    tree, given = open_tree(source)
    problems = Problems(tree.root)
    format_ = detect_format(tree, source)
    say(f"Reading {tree.root} as {format_.upper()}.")
    labelling = READERS[format_](tree, given, source, partial(_needed, only=only), problems)
    splits, unlabelled = _without_unlabelled(labelling.splits, format_, source, problems)
    pairs = _with_headers(list({id(sheet): sheet for sheets in splits.values() for sheet in sheets}.values()), problems)
    if len(splits) < len(labelling.members) and any(in_doubt(*pair) for pair in pairs):
        return read_with_problems(source)  # the other splits have a say in how these were labelled
    if not (pairs := settle_frames(pairs, problems)):
        raise problems.refusal(f"{tree.root} holds no labelled image that can be read.")
    sheets = [sheet for sheet, _ in pairs]
    classes = _classes(labelling, sheets, source)
    records = checked_records(sheets, np.array([header.displayed for _, header in pairs]), classes, problems)
    counts = np.diff(records.starts).tolist()
    rows = {id(sheet): row for row, sheet in enumerate(sheets) if counts[row] or not all_unreadable(sheet)}
    taken = {split: [rows[id(sheet)] for sheet in splits[split] if id(sheet) in rows] for split in splits}
    _check_losses(labelling, taken, unlabelled, problems)
    if not classes:
        raise problems.refusal(f"The label files in {tree.root} hold no boxes.")
    _say_counts(records, [*rows.values()], unlabelled, labelling.members, tree)
    named = {split: _with_ids(records.take(at), [sheets[row] for row in at], tree) for split, at in taken.items() if at}
    return Dataset(tuple(classes), named, labelling.category_ids), problems


def _needed(members: Members, only: Collection[str] | None) -> list[str]:
    """What "val" means depends on the training split, and on the test split where that shares their images."""
    wanted = set(members if only is None or {*only} - {"val", *members} else only)
    if wanted & {"train", "val", "trainval"}:
        wanted |= {"train", "val", "trainval"}
        tested = set(members.get("test", ()))
        if any(not tested.isdisjoint(members.get(split, ())) for split in wanted) or not wanted & members.keys():
            wanted.add("test")
    return [split for split in SPLIT_ORDER if split in wanted and split in members]


def _without_unlabelled(
    splits: dict[str, list[Sheet]], format_: str, source: DataSource, problems: Problems
) -> tuple[dict[str, list[Sheet]], set[str]]:
    """Apply `data.unlabelled`, and also return the images that it leaves out."""
    rule = source.unlabelled if source.unlabelled != "auto" else "skip" if format_ == "voc" else "background"
    kept, left_out = {}, set()
    for split, sheets in splits.items():
        bare = [sheet.image for sheet in sheets if not sheet.file]
        withheld = split == "test" and len(bare) == len(sheets) and source.unlabelled == "auto"
        if source.unlabelled == "auto" and len(bare) > max(len(sheets) / 2, 1) and not withheld:
            raise UserError(
                f"{len(bare):,} of the {len(sheets):,} images in {split} have no labels, such as {bare[0]}. "
                "Set data.unlabelled=skip to leave them out, or data.unlabelled=background if they show no objects."
            )
        if rule == "skip" or withheld:
            left_out.update(bare)
            sheets = [sheet for sheet in sheets if sheet.file]
        kept[split] = sheets
    return kept, left_out


def _with_headers(sheets: list[Sheet], problems: Problems) -> list[tuple[Sheet, Header]]:
    pairs = []
    for sheet in sheets:
        try:
            pairs.append((sheet, read_header(sheet.image)))
        except UnreadableImageError as error:
            problems.add(f"Image skipped: {error.cause}", sheet.image)
    return pairs


def _classes(labelling: Labelling, sheets: list[Sheet], source: DataSource) -> list[str]:
    if not source.names:
        return labelling.classes
    used = {name: sheet.file for sheet in sheets for name in sheet.names if name}
    classes = list(dict.fromkeys(given_names(source.names)))
    for name in sorted(used.keys() - classes):
        raise UserError(f"{used[name]} has the class {name}, which data.names lacks. Add it there.")
    return classes


def _check_losses(labelling: Labelling, taken: dict[str, list[int]], unlabelled: set[str], problems: Problems) -> None:
    for split, rows in taken.items():
        expected = sum(image not in unlabelled for image in labelling.members[split])
        if (lost := expected - len(rows)) > max(expected / 2, 2) or (expected and not any(taken.values())):
            raise problems.refusal(f"{lost:,} of the {expected:,} images in {split} cannot be used.", "Image skipped")
        if not rows:
            problems.add("Split left out: it has no labelled image", split)


def _say_counts(records: Records, rows: list[int], unlabelled: set[str], members: Members, tree: Tree) -> None:
    backgrounds = (np.diff(records.starts)[rows] == 0).sum()
    outside = len(set(tree.images).difference(*members.values()))
    if backgrounds or unlabelled:
        say(
            f"Background images, with no objects: {backgrounds:,}. Unlabelled images, left out: {len(unlabelled):,}. "
            "data.unlabelled=skip or background changes the rule."
        )
    if outside:
        say(f"Images in no split, or in a folder without labels, left out: {outside:,}.")


def _with_ids(records: Records, sheets: list[Sheet], tree: Tree) -> Records:
    """Ids that are unique in the split: COCO's own, or else the stems, or else the paths."""
    ids: list = [sheet.id for sheet in sheets]
    if None in ids or len({*ids}) < len(ids):
        ids = [stem_of(sheet.image) for sheet in sheets]
    if len({*ids}) < len(ids):
        ids = [sheet.image.removeprefix(os.path.join(tree.root, "")) for sheet in sheets]
    whole = all(isinstance(id_, int) and abs(id_) < 2**63 for id_ in ids)
    return replace(records, ids=np.array(ids if whole else [str(id_) for id_ in ids]))
