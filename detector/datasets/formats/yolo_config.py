"""The files that describe a YOLO set: Ultralytics' data.yaml, Darknet's obj.data, and lists of class names."""

import os
import re
from dataclasses import dataclass
from typing import Any

import yaml

from detector.datasets.formats.sheet import MAX_CONFIG_BYTES, class_name, head_of, number, read_text
from detector.datasets.tree import SPLITS, name_of
from detector.errors import UserError

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
NOTHING = ("null", "Null", "NULL", "None", "~")


@dataclass(frozen=True)
class Config:
    file: str
    base: str  # the `path` key, as written
    splits: dict[str, list[str]]  # folders or lists of images, as written
    names: list[str] | str | None  # or the file that holds them, as written
    class_count: float  # NaN if it is not stated
    keypoints: bool


def is_config(path: str) -> bool:
    keys = rb"""(?m)(^|[{,]|\A\xef\xbb\xbf)[ \t"']*(names["' \t]*[:=]|train["' \t]*[:=][ \t]*\S{0,200}[/\\.])"""
    return name_of(path) in ("data.yaml", "data.yml") or bool(re.search(keys, head_of(path, 1 << 16)))


def is_names_file(path: str) -> bool:
    name = name_of(path).lower()
    return name.endswith((".names", ".labels")) or name.lstrip("_") in ("classes.txt", "names.txt", "labels.txt")


def read_config(path: str) -> Config:
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in read_text(path, MAX_CONFIG_BYTES).splitlines())
        keys: Any = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        keys = _yaml(read_text(path, MAX_CONFIG_BYTES), path)
    if not isinstance(keys, dict):
        raise UserError(f"{path} should hold the keys train, val and names.")
    keys = {key.lower(): value for key, value in keys.items() if value and value not in NOTHING}
    splits = {SPLITS[key]: _texts(value, key, path) for key, value in keys.items() if key in SPLITS}
    names = keys.get("names")
    return Config(
        path,
        _texts(keys.get("path", "."), "path", path)[0],
        splits,
        names if names is None or isinstance(names, str) else _listed_names(names, path),
        number(keys.get("nc", keys.get("classes"))),
        "kpt_shape" in keys,
    )


def read_names(path: str) -> list[str]:
    """Class names from a file that has one on each line, or from a config."""
    if path.lower().endswith((".yaml", ".yml")):
        return _listed_names(read_config(path).names, path)
    return _listed_names(read_text(path, MAX_CONFIG_BYTES).strip().splitlines(), path)


def given_names(names: str | list[str]) -> list[str]:
    """The names that `data.names` gives, as a file or as `[cat,dog]`."""
    if isinstance(names, list):
        return _listed_names(names, "data.names")
    if os.path.isfile(path := os.path.expanduser(names)):
        return read_names(path)
    if names.startswith("["):
        return _listed_names(_yaml(names, "data.names"), "data.names")
    raise UserError(f"data.names={names} is not a file. Give a file with one class a line, or a list: [cat,dog].")


def _yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, yaml.BaseLoader)  # builds only strings, so a class called `no` stays a word
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UserError(f"{origin} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from error


def _texts(value: Any, key: str, origin: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(item, str) for item in values):
        raise UserError(f"In {origin}, {key} should be text, or a list of texts.")
    return values


def _listed_names(names: Any, origin: str) -> list[str]:
    if not names:
        raise UserError(f"{origin} names no classes. Add them there, or give them with data.names=FILE.")
    if isinstance(names, dict):
        by_number = {number(key): name for key, name in names.items()}
        if by_number.keys() != set(range(len(names))):
            raise UserError(f"The class names in {origin} should be numbered from 0, without gaps.")
        names = [by_number[index] for index in range(len(names))]
    listed = [class_name(name) for name in _texts(names, "names", origin)]
    if "" in listed:
        raise UserError(
            f"Class {listed.index('')} in {origin} is blank, which may shift the others. Name or remove it."
        )
    return listed
