"""Finding the names of a YOLO set's class numbers, which can differ from one folder of labels to the next."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from detector.datasets.formats.yolo.config import (
    CONFIG_SUFFIXES,
    Config,
    checked_names,
    locate,
    parse_yaml,
    read_config,
)
from detector.datasets.labels import class_name
from detector.datasets.layout.files import (
    MAX_CONFIG_BYTES,
    folder_of,
    head_of,
    is_inside,
    name_of,
    read_json,
    read_text,
)
from detector.datasets.layout.members import PathsBySplit
from detector.datasets.layout.names import is_split_folder
from detector.datasets.layout.per_image import LabelFiles
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.errors import UserError

Names = dict[int, str]  # the name of each class number, in the order of the numbers
NUMBERED: Names = {label: str(label) for label in range(10_000)}  # the classes of a set that has no names
NOTES = "notes.json"  # where Label Studio says which number each class has
USUAL_FILES = ("data.yaml", "classes.txt")  # sought even in folders that are not part of the tree


class LabelFolder(NamedTuple):
    """How to read the rows in one folder of label files."""

    names: Names
    has_keypoints: bool


class _Category(msgspec.Struct):
    id: int | str
    name: int | str


class _Notes(msgspec.Struct):
    categories: list[_Category]


def describe_folders(
    request: Request, config: Config | None, label_files: LabelFiles, members: PathsBySplit
) -> dict[str, LabelFolder]:
    """Names come from `data.names`, or else the config, or else the list of names nearest to each folder."""
    tree, given_names = request.tree, request.source.names
    folders = sorted({folder_of(file) for file in label_files.values() if file})
    if given_names:
        names = dict.fromkeys(folders, user_names(given_names))
    elif config and config.names:
        configured = _configured_names(config, request)
        names = {folder: _with_added_names(configured, folder) for folder in folders}
    else:
        names = _names_by_folder(folders, set(label_files.values()), tree)
    has_keypoints = config.has_keypoints if config else any(map(_declares_keypoints, _files_above(tree)))
    described = {folder: LabelFolder(names[folder], has_keypoints) for folder in folders}

    # A split from another set may number the classes in another order.
    given_images = (image for split in request.given for image in members[split] if label_files.get(image))
    for folder in {folder_of(label_files[image]) for image in given_images}:
        if not given_names and (file := _names_file_of_other_set(folder, tree)):
            described[folder] = LabelFolder(read_names(file), _declares_keypoints(file))
    return described


def user_names(names: str | list[str]) -> Names:
    """The names that `data.names` gives, as a file or as `[cat,dog]`."""
    if isinstance(names, list):
        return dict(enumerate(checked_names(names, "data.names")))
    if os.path.isfile(path := os.path.expanduser(names)):
        return read_names(os.path.abspath(path))
    if names.startswith("["):
        return dict(enumerate(checked_names(parse_yaml(names, "data.names"), "data.names")))
    raise UserError(f"data.names={names} is not a file. Give a file with one class a line, or a list: [cat,dog].")


def read_names(path: str) -> Names:
    """Class names from a config, from Label Studio's notes.json, or from a file that has one on each line."""
    if path.lower().endswith((".yaml", ".yml")):
        return dict(enumerate(checked_names(read_config(path).names, path)))
    if path.lower().endswith(".json"):
        return dict(sorted(_read_notes(path).items()))
    lines = checked_names(read_text(path, MAX_CONFIG_BYTES).strip().splitlines(), path)
    notes = os.path.join(folder_of(path), NOTES)
    if name_of(path) == "classes.txt" and _is_notes(notes):
        return _numbered_by_notes(lines, path, notes)
    return dict(enumerate(lines))


def _is_notes(path: str) -> bool:
    head = head_of(path, 4096)
    return name_of(path) == NOTES and all(key in head for key in (b'"categories"', b'"id"', b'"name"'))


def _read_notes(path: str) -> Names:
    """The categories in the order in which they are listed, which is also that of the classes.txt beside them."""
    categories = read_json(path, _Notes, "Label Studio notes", MAX_CONFIG_BYTES).categories
    names = {int(c.id): class_name(c.name) for c in categories if str(c.id).isdecimal() and len(str(c.id)) < 19}
    if len(names) < len(categories):
        raise UserError(f"{path} should give each class a number of its own. Mend it, or set data.names=[cat,dog].")
    return names


def _numbered_by_notes(lines: list[str], path: str, notes: str) -> Names:
    """Label Studio numbers the rows as notes.json says, which need not be the order of classes.txt."""
    noted = _read_notes(notes)
    if set(lines) == set(noted.values()):
        return dict(sorted(noted.items()))
    # From here on, classes.txt was edited after the export.
    if list(noted) == list(range(len(noted))):
        return dict(enumerate(lines))
    if len(lines) == len(noted):
        return dict(sorted(zip(noted, lines, strict=True)))
    raise UserError(f"{path} and {notes} name different classes. Remove the one that is out of date.")


def _configured_names(config: Config, request: Request) -> Names:
    if not isinstance(config.names, str):
        names = dict(enumerate(config.names or ()))
    elif path := locate(config.names, config, request):
        names = read_names(path)
    else:
        raise UserError(f"{config.file} takes its names from {config.names}, which is not there. Set data.names=FILE.")
    if config.class_count > 0 and config.class_count != len(names):
        raise UserError(f"{config.file} states {config.class_count:g} classes, but names {len(names)}. Mend either.")
    # A config is often written by hand from Label Studio's classes.txt, whose order may not be the rows'.
    notes = os.path.join(folder_of(config.file), NOTES)
    if _is_notes(notes) and (noted := _read_notes(notes)) != names and set(noted.values()) == set(names.values()):
        raise UserError(f"{config.file} and {notes} number the classes differently. Choose with data.names=FILE.")
    return names


def _with_added_names(names: Names, folder: str) -> Names:
    """labelImg appends a new class to the classes.txt beside the labels, and knows nothing of the config."""
    path = os.path.join(folder, "classes.txt")
    if not os.path.isfile(path):
        return names
    try:
        listed = read_names(path)
    except UserError:  # the config has the names, so a broken list does no harm
        return names
    return listed if listed.items() > names.items() else names


def _names_by_folder(folders: list[str], label_files: set[str], tree: Tree) -> dict[str, Names]:
    """labelImg writes a list of names in each folder of labels, and their orders can differ."""
    lists = [path for path in tree.files(".names", ".labels", ".txt") if path not in label_files and _is_list(path)]
    lists = lists or _files_above(tree) or list(filter(_is_notes, tree.set_files(".json")))
    if not lists:
        return dict.fromkeys(folders, NUMBERED)
    lists_by_folder = defaultdict(list)
    for path in lists:
        lists_by_folder[folder_of(path)].append(path)
    read_once = cache(read_names)
    names = {}
    for folder in folders:
        first, *others = _nearest_files(folder, lists_by_folder.get(folder, lists))
        if rivals := [other for other in others if read_once(other) != read_once(first)]:
            raise UserError(f"{first} and {rivals[0]} name different classes. Choose with data.names=FILE.")
        names[folder] = read_once(first)
    return names


def _is_list(path: str) -> bool:
    name = name_of(path).lower()
    return name.endswith((".names", ".labels")) or name.lstrip("_") in ("classes.txt", "names.txt", "labels.txt")


def _nearest_files(folder: str, files: list[str]) -> list[str]:
    """The files that share most of their path with a folder, and among those the least deep."""
    closeness = [(os.path.commonpath([folder, file]).count(os.sep), -file.count(os.sep)) for file in files]
    best = max(closeness)
    return [file for file, value in zip(files, closeness, strict=True) if value == best]


def _files_above(tree: Tree) -> list[str]:
    """The first file of names that the tree lacks, because the root is one split or only splits were given."""
    above = Path(tree.root).parents[:2] if is_split_folder(tree.root) else ()
    files = [str(parent / name) for parent in (Path(tree.root), *above) for name in USUAL_FILES]
    return [file for file in files if os.path.isfile(file) and file not in tree.files(".yaml")][:1]


def _names_file_of_other_set(folder: str, tree: Tree) -> str | None:
    if is_inside(folder, tree.root):
        return None
    homes = [home for home in (Path(folder), *Path(folder).parents[:2]) if not is_inside(tree.root, str(home))]
    files = (home / name for home in homes for name in USUAL_FILES)
    return next((str(file) for file in files if file.is_file()), None)


def _declares_keypoints(file: str) -> bool:
    return file.endswith(CONFIG_SUFFIXES) and read_config(file).has_keypoints
