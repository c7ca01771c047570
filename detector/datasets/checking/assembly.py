"""From one format's labels to a checked `Dataset`.

All formats share one policy: an isolated fault is skipped and named, and one that may spoil the whole set is refused.
"""

import os
from dataclasses import replace

import numpy as np

from detector.datasets.checking.boxes import all_unreadable, checked_records
from detector.datasets.checking.orientation import LabelledImage, align_with_images, in_doubt
from detector.datasets.formats.base import Format
from detector.datasets.formats.yolo.names import user_names
from detector.datasets.labels import ImageLabels, Labelling
from detector.datasets.layout.files import stem_of
from detector.datasets.layout.members import PathsBySplit
from detector.datasets.layout.request import Request
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Records
from detector.errors import UserError
from detector.media.images import UnreadableImageError, read_header

LabelsBySplit = dict[str, list[ImageLabels]]


def assemble(format_: Format, request: Request) -> tuple[Dataset, Problems]:
    """Read a set in one format, and compare its labels with its images."""
    root = request.tree.root
    problems = Problems(root)
    request = replace(request, problems=problems)
    labelling = format_.read(request)
    splits, skipped = _without_unlabelled(labelling.splits, format_, request.source.unlabelled)
    unlabelled = {image for images in skipped.values() for image in images}
    images = _with_headers(splits, problems)
    if len(splits) < len(labelling.members) and any(in_doubt(*image) for image in images):
        return assemble(format_, replace(request, only=None))  # the other splits show how these were labelled
    images = align_with_images(images, problems)
    if not images:
        raise problems.refusal(f"{root} holds no labelled image that can be read.")

    labels = [labels for labels, _ in images]
    classes = _ordered_classes(request.source.names, labels) if request.source.names else labelling.classes
    records = checked_records(labels, np.array([header.displayed for _, header in images]), classes, problems)
    box_counts = np.diff(records.starts).tolist()
    row_of = {id(image): row for row, image in enumerate(labels) if box_counts[row] or not all_unreadable(image)}
    rows = {split: [row_of[id(image)] for image in splits[split] if id(image) in row_of] for split in splits}
    _check_losses(labelling, rows, unlabelled, problems)
    if not classes:
        raise problems.refusal(f"The label files in {root} hold no boxes.")

    backgrounds = [row for row in row_of.values() if not box_counts[row]]
    _note_counts(len(backgrounds), len(unlabelled), labelling, request)
    named = {split: _with_ids(records.take(at), [labels[row] for row in at], root) for split, at in rows.items() if at}
    return Dataset(tuple(classes), named, labelling.category_ids, skipped), problems


def _without_unlabelled(splits: LabelsBySplit, format_: Format, rule: str) -> tuple[LabelsBySplit, PathsBySplit]:
    """Apply `data.unlabelled`. Also return the images that it leaves out."""
    skip = rule == "skip" or (rule == "auto" and format_.unlabelled == "skip")
    kept, left_out = {}, {}
    for split, images in splits.items():
        unlabelled = [labels.image for labels in images if not labels.file]
        withheld = rule == "auto" and split == "test" and len(unlabelled) == len(images)
        if rule == "auto" and len(unlabelled) > max(len(images) / 2, 1) and not withheld:
            raise UserError(
                f"{len(unlabelled):,} of the {len(images):,} images in {split} have no labels, "
                f"such as {unlabelled[0]}. Set data.unlabelled=skip to leave them out (teacher= can then label them), "
                "or data.unlabelled=background if they show no objects."
            )
        if unlabelled and (skip or withheld):
            left_out[split] = unlabelled
            images = [labels for labels in images if labels.file]
        kept[split] = images
    return kept, left_out


def _with_headers(splits: LabelsBySplit, problems: Problems) -> list[LabelledImage]:
    """Read each image's size and orientation, once even if it is in several splits."""
    distinct = {id(labels): labels for images in splits.values() for labels in images}
    images = []
    for labels in distinct.values():
        try:
            images.append((labels, read_header(labels.image)))
        except UnreadableImageError as error:
            problems.add(f"Image skipped: {error.cause}", labels.image)
    return images


def _ordered_classes(names: str | list[str], images: list[ImageLabels]) -> list[str]:
    """The classes of `data.names`, which must include every class that has a box."""
    classes = list(dict.fromkeys(user_names(names).values()))
    file_of_class = {name: labels.file for labels in images for name in labels.names if name}
    if missing := sorted(file_of_class.keys() - classes):
        raise UserError(f"{file_of_class[missing[0]]} has the class {missing[0]}, which data.names lacks. Add it.")
    return classes


def _check_losses(labelling: Labelling, rows: dict[str, list[int]], unlabelled: set[str], problems: Problems) -> None:
    """Refuse a set in which most images of a split were skipped."""
    for split, usable in rows.items():
        expected = len(set(labelling.members[split]) - unlabelled)
        lost = expected - len(usable)
        if lost > max(expected / 2, 2) or (expected and not any(rows.values())):
            raise problems.refusal(f"{lost:,} of the {expected:,} images in {split} cannot be used.", "Image skipped")
        if not usable:
            problems.add("Split left out: it has no labelled image", split)


def _note_counts(backgrounds: int, unlabelled: int, labelling: Labelling, request: Request) -> None:
    if backgrounds or unlabelled:
        request.problems.notes.append(
            f"Background images, with no objects: {backgrounds:,}. Unlabelled images, left out: {unlabelled:,}. "
            "data.unlabelled=skip or background changes the rule."
        )
    if outside := len(set(request.tree.images).difference(*labelling.members.values())):
        request.problems.notes.append(f"Images that no split or label file mentions, left out: {outside:,}.")


def _with_ids(records: Records, images: list[ImageLabels], root: str) -> Records:
    """Give the records ids that are unique in their split: COCO's own, or else the stems, or else the paths."""
    ids: list = [labels.id for labels in images]
    if None in ids or len(set(ids)) < len(ids):
        ids = [stem_of(labels.image) for labels in images]
    if len(set(ids)) < len(ids):
        ids = [labels.image.removeprefix(os.path.join(root, "")) for labels in images]
    all_numbers = all(isinstance(id_, int) and abs(id_) < 2**63 for id_ in ids)
    return replace(records, ids=np.array(ids if all_numbers else [str(id_) for id_ in ids]))
