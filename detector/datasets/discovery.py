"""Telling a data set's format from its files, and which images belong to which split."""

import os
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from detector.console import say
from detector.datasets.formats import coco, voc, yolo, yolo_config
from detector.datasets.formats.sheet import Sheet, head_of, read_text
from detector.datasets.matching import Matcher, Reference, only_image, tails
from detector.datasets.problems import Problems
from detector.datasets.source import DataSource
from detector.datasets.tree import ROLES, SPLITS, Tree, folder_of, name_of, stem_of
from detector.errors import UserError
from detector.media.images import IMAGE_SUFFIXES

Members = dict[str, list[str]]  # split -> the folders and files that make it up, or its images
Select = Callable[[Members], list[str]]  # from each split's images to the splits that are worth reading
OTHER_FORMATS = {
    rb"<annotations>": "CVAT's own XML",
    rb'"shapes"': "LabelMe JSON",
    rb'"coordinates"': "CreateML JSON",
    rb"rectanglelabels": "Label Studio JSON",
    rb"xmin": "a table of boxes",
}


@dataclass(frozen=True)
class Labelling:
    """What a set's label files say, before any image is opened."""

    members: Members  # the images of every split, read or not
    splits: dict[str, list[Sheet]]  # splits that share an image share its sheet
    classes: list[str]
    category_ids: dict[str, int] = field(default_factory=dict)


def open_tree(source: DataSource) -> tuple[Tree, Members]:
    """List the set's files, and find the splits that the user named."""
    if source.root is None and not source.given_splits:
        raise UserError("Say where the data set is, with data.root=FOLDER.")
    if source.root and not source.root.exists():
        raise UserError(f"data.root={source.root} does not exist.")
    root = os.path.abspath(source.root or ".")
    root = root if os.path.isdir(root) else _home_of(root)
    given = {}
    for split, written in source.given_splits.items():
        if not (found := [place for place in (Path(root, written), written) if place.exists()]):
            raise UserError(f"data.{split}={written} does not exist{f', here or in {root}' if source.root else ''}.")
        given[split] = [os.path.abspath(found[0])]
    paths = [path for [path] in given.values()]
    tree = Tree(root if source.root else os.path.commonpath([_home_of(path) for path in paths]))
    if source.root:
        tree.include(root)
    for path in paths:
        include_split(tree, path)
        if not source.root and (path.lower().endswith(".json") or not tree.images):
            tree.include(_home_of(path))
    return tree, given


def include_split(tree: Tree, path: str) -> None:
    """Make sure that a split's images and labels are listed, even where they lie outside the root."""
    if os.path.isdir(path):
        tree.include(path)
    elif not path.lower().endswith(".json"):
        folders = [*filter(None, dict.fromkeys(os.path.dirname(entry) for entry in _entries(path)))]
        at_home = any(Path(written).is_relative_to(tree.root) for written in folders)  # so the set is not a copy
        for written in folders:
            folder = os.path.normpath(os.path.join(folder_of(path), written))
            if os.path.isdir(folder) and (at_home or not any(_holds(tree.root, end) for end in tails(written)[:-1])):
                tree.include(folder)


def detect_format(tree: Tree, source: DataSource) -> str:
    if source.format != "auto":
        return source.format
    named = {path.suffix.lower() for path in (source.root, *source.given_splits.values()) if path and not path.is_dir()}
    if ".json" in named:
        return "coco"
    if named & {".yaml", ".yml", ".data"}:
        return "yolo"
    stems = set(map(stem_of, tree.images))
    texts = [path for path in tree.files(".txt") if (stem := stem_of(path)) in stems or stem_of(stem) in stems]
    samples = {
        "voc": next(filter(voc.is_voc, tree.files(".xml")), None),
        "coco": next(filter(coco.is_coco, tree.files(".json")), None),
        "yolo": next(filter(yolo.is_yolo, texts), None),
    }
    found = {name: path for name, path in samples.items() if path}
    if len(found) > 1:
        examples = " and ".join(f"{name.upper()} ({os.path.relpath(path, tree.root)})" for name, path in found.items())
        choices = " or ".join(f"data.format={name}" for name in found)
        raise UserError(f"{tree.root} holds labels as {examples}. Choose with {choices}.")
    if found or texts or any(map(yolo_config.is_config, tree.files(*yolo_config.CONFIG_SUFFIXES))):
        return next(iter(found), "yolo")
    raise no_labels(tree, "VOC, COCO or YOLO")


def no_labels(tree: Tree, wanted: str) -> UserError:
    for path in islice(tree.files(".xml", ".json", ".csv"), 20):
        for mark, name in OTHER_FORMATS.items():
            if mark in head_of(path, 4096) and not voc.is_voc(path):
                return UserError(f"{path} is {name}, which is not read. Export the labels as VOC, COCO or YOLO.")
    archives = tree.files(".zip", ".tar", ".gz")
    way_out = f"Unpack {archives[0]} first." if archives else "Give the folder that holds both images and labels."
    return UserError(f"{tree.root} holds no {wanted} labels for its images ({len(tree.images):,}). {way_out}")


def find_lists(tree: Tree) -> Members:
    """Lists such as train.txt. A VOCdevkit's years are joined, and tested on 2007, whose test labels are public."""
    stems = set(map(stem_of, tree.images))
    lists = [path for path in tree.files(".txt") if stem_of(path).lower() in SPLITS]
    # Beside a test.jpg, test.txt may be that image's labels.
    lists = [
        path for path in lists if stem_of(path) not in stems or (read_text(path).strip() and not yolo.is_yolo(path))
    ]
    lists = [path for path in lists if name_of(folder_of(path)) not in ("Layout", "Segmentation", "Action")]
    lists = [path for path in lists if name_of(folder_of(path)) == "Main"] or lists
    year = {path: match[1] for path in lists if (match := re.search(r"VOC(\d{4}).ImageSets", path))}
    years = sorted({*year.values()})
    members = defaultdict(list)
    for path in lists:
        split = SPLITS[stem_of(path).lower()]
        if split != "test" or "2007" not in years or year.get(path, "2007") == "2007":
            members[split].append(path)
    if years:
        tested = "; the test split is 2007's alone" if len(years) > 1 and "2007" in years and "test" in members else ""
        say(f"Using VOC {' and '.join(years)}{tested}.")
    return dict(members)


def images_in(paths: Iterable[str], matcher: Matcher, problems: Problems) -> list[str]:
    """The images of a split that is made of folders and lists."""
    images: list[str | None] = []
    ordered = sorted(matcher.tree.images)
    for path in paths:
        if os.path.isdir(path):
            prefix = os.path.join(path, "")
            images += ordered[bisect_left(ordered, prefix) : bisect_left(ordered, prefix + chr(sys.maxunicode))]
            continue
        entries, bases = _entries(path), (folder_of(path), matcher.tree.root)
        if not entries:
            problems.add("List of images is empty", path)
        found = matcher.match([Reference(entry, bases) for entry in entries])
        for entry, matches in zip(entries, found, strict=True):
            if not matches and (row := re.fullmatch(r"(.*\S)\s+-?[01]", entry)):  # VOC's second column
                [matches] = matcher.match([Reference(row[1], bases)])
            images.append(only_image(matches, problems, path, f"({entry})"))
    return list(dict.fromkeys(matcher.copies.get(image, image) for image in images if image))


def split_by_folder(images: Iterable[str], tree: Tree) -> Members:
    """Group images by the split in their folder's name. The others train, unless the set has folders for that."""
    groups: dict[str | None, list[str]] = defaultdict(list)
    for image in images:
        groups[tree.split_of(folder_of(image))].append(image)
    rest = groups.pop(None, [])
    if rest and (not groups.keys() & {"train", "trainval"} or groups.keys() == {"train"}):
        groups["train"] += rest
    return {split: members for split, members in groups.items() if split}


def with_given(found: Members, given: Members) -> Members:
    """Put the user's splits in place of those that were found. Their images leave the others."""
    for split in (split for split, images in given.items() if not images):
        raise UserError(f"data.{split} leads to no images. Give a folder of images, a list of them or a COCO file.")
    taken = {image for images in given.values() for image in images}
    replaced = {*given, "trainval"} if "train" in given else {*given}
    rest = {split: [image for image in found[split] if image not in taken] for split in found if split not in replaced}
    return {split: images for split, images in rest.items() if images or not found[split]} | given


def _entries(path: str) -> list[str]:
    lines = (line.strip().strip('"') for line in read_text(path).splitlines())
    entries = [line for line in lines if line and not line.startswith("# ")]
    # A second column, such as a mask's or a label's path, follows the image's suffix.
    suffix = re.compile(rf"(?i)(.*?({'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(-?\d+|\S+\.(xml|txt))")
    return [row[1] if " " in entry and (row := suffix.fullmatch(entry)) else entry for entry in entries]


def _holds(folder: str, relative: str) -> bool:
    return os.path.isdir(os.path.join(folder, relative))


def _home_of(path: str) -> str:
    """The folder of the set that a file belongs to: above `annotations` or `ImageSets/Main`."""
    folder = Path(path).parent
    while folder.name.lower() in ROLES:
        folder = folder.parent
    return str(folder)
