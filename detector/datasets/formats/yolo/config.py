"""The files that describe a YOLO set: Ultralytics' data.yaml and Darknet's obj.data."""

import os
import re
from dataclasses import dataclass
from typing import Any

import yaml

from detector.datasets.labels import class_name, number
from detector.datasets.layout.files import MAX_CONFIG_BYTES, folder_of, head_of, name_of, read_text, stem_of
from detector.datasets.layout.matching import path_endings
from detector.datasets.layout.members import PathsBySplit, include_split
from detector.datasets.layout.names import SPLITS, is_split_folder
from detector.datasets.layout.request import Request
from detector.errors import UserError

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
NULLS = ("null", "Null", "NULL", "None", "~")
# The key `names`, or the key `train` with a path as its value, at the start of a line or in a flow mapping.
CONFIG_KEY = re.compile(
    rb"""(?m)(^|[{,]|\A\xef\xbb\xbf)[ \t"']*(names["' \t]*[:=]|train["' \t]*[:=][ \t]*\S{0,200}[/\\.])"""
)


@dataclass(frozen=True)
class Config:
    """What a config says. Its paths are as they are written.

    Attributes:
        file: the config's own path.
        base: the `path` key, which the other paths are relative to.
        splits: the folders or lists of images of each split.
        names: the class names, or the file that holds them.
        class_count: the stated number of classes, or NaN.
        has_keypoints: whether each box is followed by keypoints.
    """

    file: str
    base: str
    splits: PathsBySplit
    names: list[str] | str | None
    class_count: float
    has_keypoints: bool


def is_config(path: str) -> bool:
    return name_of(path) in ("data.yaml", "data.yml") or bool(CONFIG_KEY.search(head_of(path, 1 << 16)))


def find_config(request: Request) -> Config | None:
    """The config that was given as the root, or else the one nearest to the root."""
    tree, source = request.tree, request.source
    if request.root_file:
        return read_config(request.root_file)
    files = [file for file in tree.files(*CONFIG_SUFFIXES) if tree.is_under_root(file) and is_config(file)]
    least_depth = min((file.count(os.sep) for file in files), default=0)
    files = [file for file in files if file.count(os.sep) == least_depth]
    files = [file for file in files if stem_of(file) in ("data", "dataset")] or files
    if len(files) > 1 and not (source.names and source.train):
        raise UserError(f"{files[0]} and {files[1]} both describe a data set. Give one of these files as data.root.")
    return read_config(files[0]) if len(files) == 1 else None


def read_config(path: str) -> Config:
    text = read_text(path, MAX_CONFIG_BYTES)
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in text.splitlines())
        keys: Any = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        keys = parse_yaml(text, path)
    if not isinstance(keys, dict):
        raise UserError(f"{path} should hold the keys train, val and names.")
    keys = {key.lower(): value for key, value in keys.items() if value and value not in NULLS}
    names = keys.get("names")
    return Config(
        file=path,
        base=_texts(keys.get("path", "."), "path", path)[0],
        splits={SPLITS[key]: _texts(value, key, path) for key, value in keys.items() if key in SPLITS},
        names=names if names is None or isinstance(names, str) else checked_names(names, path),
        class_count=number(keys.get("nc", keys.get("classes"))),
        has_keypoints="kpt_shape" in keys,
    )


def configured_splits(config: Config, request: Request) -> PathsBySplit:
    """Find the folders and lists of the config's splits, and add their files to the tree."""
    splits: PathsBySplit = {}
    for split, entries in config.splits.items():
        if split in request.given:
            continue
        for written in entries:
            if path := locate(written, config, request):
                splits.setdefault(split, []).append(path)
                include_split(request.tree, path)
            elif split == "train":
                raise UserError(f"{config.file} says train: {written}, which is not there. Mend it or set data.train=.")
            else:  # Roboflow lists all three splits, whichever it exports
                request.problems.add("Split not found", config.file, f"({split}: {written})")
    return splits


def locate(written: str, config: Config, request: Request) -> str | None:
    """Where a path in a config leads. What lies beside the config wins, because sets get copied and moved."""
    home, written = folder_of(config.file), written.replace("\\", "/")
    bases = [*(os.path.join(home, ending) for ending in path_endings(config.base)), request.tree.root]
    whole, *shorter = path_endings(written)[:-1] or ["."]
    nearby = [os.path.join(base, whole) for base in bases]
    literal = [os.path.join(home, os.path.expanduser(config.base), written), os.path.join(home, written)]
    shortened = [os.path.join(base, ending) for ending in shorter for base in bases]
    if is_split_folder(written):  # a missing val/images is not the images folder of the whole set
        shortened = [path for path in shortened if is_split_folder(path.removeprefix(request.tree.root))]
    order = [*nearby, *shortened, *literal] if _was_in_own_set(written, config) else [*nearby, *literal, *shortened]
    found = next((os.path.normpath(path) for path in order if os.path.exists(path)), None)
    if found and os.path.exists(literal[0]) and not os.path.samefile(found, literal[0]):
        note = f"{config.file} seems to be part of a copy, so {found} is read in place of {literal[0]}."
        request.problems.notes.append(note)
    return found


def _was_in_own_set(written: str, config: Config) -> bool:
    """Whether an absolute path led into the config's own set, whose folder is where its first training images were."""
    first = config.splits.get("train", [written])[0].replace("\\", "/")
    home = folder_of(config.file)
    found_endings = (ending for ending in path_endings(first)[:-1] if os.path.exists(os.path.join(home, ending)))
    former_home = first.rstrip("/").removesuffix(next(found_endings, "").replace(os.sep, "/"))
    return os.path.isabs(written) and os.path.isabs(first) and written.startswith(former_home)


def parse_yaml(text: str, origin: str) -> Any:
    """Parse YAML into strings, lists and dicts alone, so that a class called `no` stays a word."""
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UserError(f"{origin} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from error


def checked_names(names: Any, origin: str) -> list[str]:
    """Class names from a list, or from a mapping that numbers them from 0. `origin` is named in messages."""
    if not names:
        raise UserError(f"{origin} names no classes. Add them there, or give them with data.names=FILE.")
    if isinstance(names, dict):
        by_number = {number(key): name for key, name in names.items()}
        if by_number.keys() != set(range(len(names))):
            raise UserError(f"The class names in {origin} should be numbered from 0, without gaps.")
        names = [by_number[index] for index in range(len(names))]
    listed = [class_name(name) for name in _texts(names, "names", origin)]
    if "" in listed:
        raise UserError(f"Class {listed.index('')} in {origin} is blank, which may shift the rest. Name or remove it.")
    return listed


def _texts(value: Any, key: str, origin: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(item, str) for item in values):
        raise UserError(f"In {origin}, {key} should be text, or a list of texts.")
    return values
