"""Sets with one label file for each image: VOC and YOLO."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from detector.console import say
from detector.datasets.discovery import (
    Labelling,
    Members,
    Select,
    find_lists,
    images_in,
    include_split,
    no_labels,
    split_by_folder,
    with_given,
)
from detector.datasets.formats import voc, yolo, yolo_config
from detector.datasets.formats.sheet import Sheet, read_bytes
from detector.datasets.formats.yolo_config import CONFIG_SUFFIXES, Config
from detector.datasets.matching import Matcher, Reference, only_image, tails
from detector.datasets.problems import Problems
from detector.datasets.source import DataSource
from detector.datasets.tree import SPLITS, Tree, folder_of, name_of, place_of, stem_of
from detector.errors import UserError

NAMING = ("data.yaml", "classes.txt")  # the files that are looked for beyond those that were listed


def read_voc(tree: Tree, given: Members, source: DataSource, select: Select, problems: Problems) -> Labelling:
    matcher, files = Matcher(tree), tree.files(".xml")
    found = dict(zip(files, matcher.match([_own_name(file) for file in files]), strict=True))
    # <filename> goes stale when files are renamed, so it only settles what the XML file's own name does not.
    strays = [file for file in files if len(found[file]) != 1]
    taken = {images[0] for images in found.values() if len(images) == 1}
    named = matcher.match([Reference(voc.named_image(file), (folder_of(file),)) for file in strays], taken)
    for file, images in zip(strays, named, strict=True):
        if len(images) == 1 and images[0] not in taken:
            found[file] = images
        elif not voc.is_voc(file):
            del found[file]
    labels = _labels(found, problems)
    if not labels:
        raise no_labels(tree, "VOC")
    members = _members(find_lists(tree), given, labels, source, matcher, problems)
    # Only the boxes tell a VOC set's classes, so every split is parsed, and the classes never depend on `select`.
    splits = _sheets(members, list(members), labels, lambda image, file: voc.read_sheet(image, file, problems))
    return Labelling(members, {split: splits[split] for split in select(members)}, sorted(_names_in(splits)))


def read_yolo(tree: Tree, given: Members, source: DataSource, select: Select, problems: Problems) -> Labelling:
    config = _config(tree, source)
    described = _configured_splits(config, tree, given, problems) if config else {}
    matcher, files = Matcher(tree), tree.files(".txt")
    found = dict(zip(files, matcher.match([_own_name(file) for file in files]), strict=True))
    labels = _labels({file: images for file, images in found.items() if images or yolo.is_yolo(file)}, problems)
    if not labels:
        raise no_labels(tree, "YOLO")
    members = _members(described or find_lists(tree), given, labels, source, matcher, problems)

    stated = yolo_config.given_names(source.names) if source.names else config and _configured_names(config, tree)
    folders = sorted({folder_of(file) for file in labels.values() if file})
    names = dict.fromkeys(folders, stated) if stated else _names_by_folder(folders, {*labels.values()}, tree)
    above = [] if config else _names_above(tree)
    configs: dict[str, Config | None] = dict.fromkeys(folders, _as_config(above[0]) if above else config)
    for folder in {folder_of(labels.get(image, "")) for split in given for image in members[split]} - {""}:
        if not source.names and (own := _foreign_names(folder, tree)):
            names[folder], configs[folder] = yolo_config.read_names(own), _as_config(own)
    posed = {folder for folder, own_config in configs.items() if own_config and own_config.keypoints}
    splits = _sheets(
        members,
        select(members),
        labels,
        lambda image, file: yolo.read_sheet(image, file, names[folder_of(file)], folder_of(file) in posed, problems),
    )
    if yolo.NUMBERED in names.values():
        say("No class names were found, so the classes are numbered. Name them with data.names=FILE.")
        return Labelling(members, splits, list(yolo.NUMBERED[: max(map(int, _names_in(splits)), default=-1) + 1]))
    return Labelling(members, splits, list(dict.fromkeys(name for listed in names.values() for name in listed)))


def _own_name(file: str) -> Reference:
    return Reference(stem_of(file), (folder_of(file),))


def _labels(found: dict[str, list[str]], problems: Problems) -> dict[str, str]:
    """Image -> its label file. An image that may or may not own a file maps to "", and is left out."""
    labels: dict[str, str] = {}
    for file, images in found.items():
        if not (image := only_image(images, problems, file)):
            for image in images:
                labels.setdefault(image, "")
        elif (other := labels.get(image)) and read_bytes(other) != read_bytes(file):
            raise UserError(
                f"{other} and {file} both label {name_of(image)}, and differ. Move one out of the data set."
            )
        else:
            labels[image] = file
    return labels


def _members(
    described: Members, given: Members, labels: dict[str, str], source: DataSource, matcher: Matcher, problems: Problems
) -> Members:
    """The images of each split: as the user says, or the set's own config or lists, or the names of its folders."""
    tree = matcher.tree
    if described:
        members = {
            split: images_in(paths, matcher, problems) for split, paths in described.items() if split not in given
        }
    else:
        # A folder in which nothing is labelled holds previews or work to come, unless it is named as a split.
        folders = {*map(folder_of, labels)}
        everything = source.unlabelled == "background"
        images = [i for i in matcher.originals if everything or folder_of(i) in folders or tree.split_of(folder_of(i))]
        members = split_by_folder(images, tree)
    if described and not {*described, *given} & {"train", "trainval"}:  # only the images to keep apart are listed
        listed = {image for images in members.values() for image in images}
        members |= {"train": rest} if (rest := [image for image in labels if image not in listed]) else {}
    return with_given(members, {split: images_in(paths, matcher, problems) for split, paths in given.items()})


def _sheets(
    members: Members, splits: list[str], labels: dict[str, str], parse: Callable[[str, str], Sheet | None]
) -> dict[str, list[Sheet]]:
    @cache
    def sheet_of(image: str) -> Sheet | None:
        file = labels.get(image)
        return Sheet(image) if file is None else parse(image, file) if file else None

    return {split: [sheet for image in members[split] if (sheet := sheet_of(image))] for split in splits}


def _names_in(splits: dict[str, list[Sheet]]) -> set[str]:
    return {name for sheets in splits.values() for sheet in sheets for name in sheet.names if name}


def _config(tree: Tree, source: DataSource) -> Config | None:
    if source.root and source.root.is_file():
        return yolo_config.read_config(os.path.abspath(source.root))
    files = list(filter(yolo_config.is_config, tree.files(*CONFIG_SUFFIXES)))
    files = [file for file in files if Path(file).is_relative_to(tree.root)]
    top = min((file.count(os.sep) for file in files), default=0)
    files = [file for file in files if file.count(os.sep) == top]
    files = [file for file in files if stem_of(file) in ("data", "dataset")] or files
    if source.names and source.train and len(files) > 1:
        return None
    if len(files) > 1:
        raise UserError(f"{files[0]} and {files[1]} both describe a data set. Give one of these files as data.root.")
    return yolo_config.read_config(files[0]) if files else None


def _locate(written: str, config: Config, tree: Tree) -> str | None:
    """Where a path in a config leads. What lies beside the config wins, because sets get copied and moved."""
    home, written = folder_of(config.file), written.replace("\\", "/")
    bases = [*(os.path.join(home, tail) for tail in tails(config.base)), tree.root]
    [whole, *shorter] = tails(written)[:-1] or ["."]
    nearby = [os.path.join(base, whole) for base in bases]
    literal = [os.path.join(home, os.path.expanduser(config.base), written), os.path.join(home, written)]
    guessed = [os.path.join(base, tail) for tail in shorter for base in bases]
    # A shortened path must still name the split: a missing val/images is not the images folder of the whole set.
    guessed = [path for path in guessed if tree.split_of(path) or not SPLITS.keys() & {*place_of(written)[-1:]}]
    order = [*nearby, *guessed, *literal] if _moved_with(config, written) else [*nearby, *literal, *guessed]
    found = next((os.path.normpath(path) for path in order if os.path.exists(path)), None)
    if found and os.path.exists(literal[0]) and not os.path.samefile(found, literal[0]):
        say(f"{config.file} seems to be part of a copy, so {found} is read in place of {literal[0]}.")
    return found


def _moved_with(config: Config, written: str) -> bool:
    """Whether an absolute path lay in the config's own set, which is where its first training images did."""
    first = config.splits.get("train", [written])[0].replace("\\", "/")
    ends = (tail for tail in tails(first)[:-1] if os.path.exists(os.path.join(folder_of(config.file), tail)))
    former_home = first.rstrip("/").removesuffix(next(ends, "").replace(os.sep, "/"))
    return os.path.isabs(written) and os.path.isabs(first) and written.startswith(former_home)


def _configured_splits(config: Config, tree: Tree, given: Members, problems: Problems) -> Members:
    splits: Members = {}
    for split, entries in config.splits.items():
        for written in entries if split not in given else ():
            if path := _locate(written, config, tree):
                splits.setdefault(split, []).append(path)
                include_split(tree, path)
            elif split == "train":
                raise UserError(f"{config.file} says train: {written}, which is not there. Mend it or set data.train=.")
            else:  # Roboflow lists all three splits, whichever it exports
                problems.add("Split not found", config.file, f"({split}: {written})")
    return splits


def _configured_names(config: Config, tree: Tree) -> list[str] | None:
    names = config.names
    if isinstance(names, str):
        if not (path := _locate(names, config, tree)):
            raise UserError(f"{config.file} takes its class names from {names}, which is not there. Set data.names=.")
        names = yolo_config.read_names(path)
    if names and config.class_count > 0 and config.class_count != len(names):
        raise UserError(f"{config.file} states {config.class_count:g} classes, but names {len(names)}. Mend either.")
    return names


def _names_by_folder(folders: list[str], label_files: set[str], tree: Tree) -> dict[str, Sequence[str]]:
    """The class names of each folder of labels. labelImg writes a list in each, and their orders can differ."""
    lists = [path for path in tree.files(".names", ".labels", ".txt") if path not in label_files]
    lists = list(filter(yolo_config.is_names_file, lists)) or _names_above(tree)
    if not lists:
        return dict.fromkeys(folders, yolo.NUMBERED)
    beside: dict[str, list[str]] = {}
    for path in lists:
        beside.setdefault(folder_of(path), []).append(path)
    return {folder: _nearest_names(folder, beside.get(folder, lists)) for folder in folders}


def _names_above(tree: Tree) -> list[str]:
    """A file of names that was not listed, because the root is one split of a set or only splits were given."""
    above = Path(tree.root).parents[:2] if SPLITS.keys() & place_of(tree.root)[-1:] else ()
    files = [str(parent / name) for parent in (Path(tree.root), *above) for name in NAMING]
    return [file for file in files if os.path.isfile(file) and file not in tree.files(".yaml")][:1]


def _foreign_names(folder: str, tree: Tree) -> str | None:
    """The file that names the classes of a split from another set, which may number them in another order."""
    homes = [Path(folder), *Path(folder).parents[:2]] if not Path(folder).is_relative_to(tree.root) else []
    files = (home / name for home in homes if not Path(tree.root).is_relative_to(home) for name in NAMING)
    return next((str(file) for file in files if file.is_file()), None)


def _as_config(file: str) -> Config | None:
    return yolo_config.read_config(file) if file.endswith(CONFIG_SUFFIXES) else None


def _nearest_names(folder: str, lists: list[str]) -> list[str]:
    def closeness(file: str) -> tuple[int, int]:
        return os.path.commonpath([folder, file]).count(os.sep), -file.count(os.sep)

    best = max(map(closeness, lists))
    first, *others = [file for file in lists if closeness(file) == best]
    names = yolo_config.read_names(first)
    for other in others:
        if yolo_config.read_names(other) != names:
            raise UserError(f"{first} and {other} name different classes. Choose with data.names=FILE.")
    return names
