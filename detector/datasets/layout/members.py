"""Which images belong to which split, by the set's lists of images and the names of its folders."""

import os
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from detector.datasets.layout.files import folder_of, is_inside, name_of, read_text, starts_with_box_row, stem_of
from detector.datasets.layout.matching import Matcher, Reference, only_image, path_endings
from detector.datasets.layout.names import SPLITS, mentioned_split
from detector.datasets.layout.tree import Tree
from detector.datasets.problems import Problems
from detector.errors import UserError
from detector.media.images import IMAGE_SUFFIXES

PathsBySplit = dict[str, list[str]]  # each split's images, or the folders and files that make it up
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
# A row of a list in which a class number or the path of a label file follows the image.
TWO_COLUMNS = re.compile(rf"(.*?({_SUFFIXES}))\s+(-?\d+|\S+\.(xml|txt))", re.IGNORECASE)


def include_split(tree: Tree, path: str) -> None:
    """Make sure that the images and labels of a folder or a list are in the tree, even from outside the root."""
    if os.path.isdir(path):
        tree.include(path)
        return
    folders = [folder for folder in dict.fromkeys(map(os.path.dirname, list_entries(path))) if folder]
    # A copy of a set still lists the images of the original, and must read its own.
    may_be_copy = not any(is_inside(os.path.normpath(written), tree.root) for written in folders)
    for written in folders:
        folder = os.path.normpath(os.path.join(folder_of(path), written))
        own_folders = (os.path.join(tree.root, ending) for ending in path_endings(written)[:-1])
        if os.path.isdir(folder) and not (may_be_copy and any(map(os.path.isdir, own_folders))):
            tree.include(folder)


def find_lists(tree: Tree, problems: Problems) -> PathsBySplit:
    """Find lists such as train.txt. A VOCdevkit's years are joined, and tested on 2007, whose labels are public."""
    lists = [path for path in tree.files(".txt") if stem_of(path).lower() in SPLITS and _is_list(path, tree)]
    lists = [path for path in lists if name_of(folder_of(path)) not in ("Layout", "Segmentation", "Action")]
    lists = [path for path in lists if name_of(folder_of(path)) == "Main"] or lists
    year_of = {path: match[1] for path in lists if (match := re.search(r"VOC(\d{4}).ImageSets", path))}
    years = sorted(set(year_of.values()))
    found = defaultdict(list)
    for path in lists:
        split = SPLITS[stem_of(path).lower()]
        if split != "test" or "2007" not in years or year_of.get(path, "2007") == "2007":
            found[split].append(path)
    if years:
        tested = "; the test split is 2007's alone" if len(years) > 1 and "2007" in years and "test" in found else ""
        problems.notes.append(f"Using VOC {' and '.join(years)}{tested}.")
    return dict(found)


def images_in(paths: Iterable[str], matcher: Matcher, problems: Problems) -> list[str]:
    """The images of a split that is made of folders and lists, each once."""
    images: list[str] = []
    ordered = sorted(matcher.tree.images)
    for path in paths:
        if os.path.isdir(path):
            prefix = os.path.join(path, "")
            images += ordered[bisect_left(ordered, prefix) : bisect_left(ordered, prefix + chr(sys.maxunicode))]
        else:
            images += _listed_images(path, matcher, problems)
    return list(dict.fromkeys(matcher.copies.get(image, image) for image in images))


def split_by_folder(images: Iterable[str], tree: Tree, problems: Problems) -> PathsBySplit:
    """Group images by the split in their folder's name. The others train, unless the set has folders for that."""
    groups: dict[str | None, list[str]] = defaultdict(list)
    for image in images:
        groups[tree.split_of(folder_of(image))].append(image)
    rest = groups.pop(None, [])
    if rest and (not groups.keys() & {"train", "trainval"} or groups.keys() == {"train"}):
        groups["train"] += rest
        for folder in tree.doubtful_folders()[:3]:
            split, name = mentioned_split(name_of(folder)), problems.short(folder)
            problems.notes.append(f"{name} is read as training images. If it is a split, set data.{split}={name}.")
    return {split: members for split, members in groups.items() if split}


def with_given(found: PathsBySplit, given: PathsBySplit) -> PathsBySplit:
    """Put the user's splits in place of those that were found, and take their images out of the other splits."""
    if empty := [split for split, images in given.items() if not images]:
        raise UserError(f"data.{empty[0]} leads to no images. Give a folder of images, a list of them or a label file.")
    taken = {image for images in given.values() for image in images}
    replaced = {*given, "trainval"} if "train" in given else set(given)
    rest = {split: [image for image in found[split] if image not in taken] for split in found if split not in replaced}
    return {split: images for split, images in rest.items() if images or not found[split]} | given


def _is_list(path: str, tree: Tree) -> bool:
    """Beside a test.jpg, test.txt may be that image's labels."""
    if stem_of(path) not in tree.image_stems():
        return True
    return bool(read_text(path).strip()) and not starts_with_box_row(path)


def _listed_images(path: str, matcher: Matcher, problems: Problems) -> list[str]:
    entries, bases = list_entries(path), (folder_of(path), matcher.tree.root)
    if not entries:
        problems.add("List of images is empty", path)
    images = []
    for entry, matches in zip(entries, matcher.match([Reference(entry, bases) for entry in entries]), strict=True):
        if not matches and (row := re.fullmatch(r"(.*\S)\s+-?[01]", entry)):  # VOC's second column
            [matches] = matcher.match([Reference(row[1], bases)])
        if image := only_image(matches, problems, path, f"({entry})"):
            images.append(image)
    return images


def list_entries(path: str) -> list[str]:
    """The images that a list names, as they are written there."""
    lines = (line.strip().strip('"') for line in read_text(path).splitlines())
    entries = [line for line in lines if line and not line.startswith("# ")]
    return [row[1] if " " in entry and (row := TWO_COLUMNS.fullmatch(entry)) else entry for entry in entries]
