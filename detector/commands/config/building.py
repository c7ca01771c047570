"""Builds typed objects from parts of a config."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import fields
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import hydra
import msgspec
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from detector.errors import UserError, nearest

T = TypeVar("T")


def plain(value: Any) -> Any:
    """Return a config node as ordinary dicts and lists, with `${...}` resolved. Other values pass unchanged."""
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def typed(kind: type[T], node: Mapping[Any, Any], prefix: str = "") -> T:
    """Build a dataclass from a config node, and check each value's type and range.

    Args:
        kind: The dataclass. Keys that it has no field for are left for other dataclasses.
        node: The part of the config that holds the values.
        prefix: The node's own key, such as "optim", for messages.
    """
    values = {f.name: plain(node[f.name]) for f in fields(kind) if f.name in node}  # type: ignore[arg-type]
    prefix = f"{prefix}." if prefix else ""
    for name, hint in get_type_hints(kind).items():
        value, choices = values.get(name), _choices(hint)
        if choices and isinstance(value, str) and value not in choices:
            raise UserError(f"{prefix}{name} cannot be {value}. {nearest(value, choices)}")
    try:
        return msgspec.convert(values, kind, dec_hook=lambda _, path: Path(os.path.expanduser(path)))
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise UserError(f"Bad value for {prefix}{key.rstrip('`')}: {problem}.") from error


def _choices(hint: Any) -> tuple[str, ...]:
    """Return the values of a `Literal` annotation, which may be optional. Other annotations have none."""
    literals = [part for part in (hint, *get_args(hint)) if get_origin(part) is Literal]
    return tuple(choice for part in literals for choice in get_args(part))


def instantiated(node: Any, key: str) -> Any:
    """Call the class or function that the node's `_target_` names, with the node's other keys as arguments.

    Args:
        node: A config node or a dict. Its `_target_` may be in a module in the working folder.
        key: The node's own key, such as "augment.crop", for messages.
    """
    if not isinstance(node, Mapping) or not isinstance(node.get("_target_"), str):
        raise UserError(f"{key} needs a _target_ that names a class, as in +{key}={{_target_:package.Class}}.")
    _look_in_working_folder(node["_target_"].partition(".")[0])
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{key} cannot be built: {_one_line(error.__cause__ or error)}") from error


def _look_in_working_folder(module: str) -> None:
    """Make a user's module importable. `python -m` searches the working folder, but an installed command does not."""
    folder = os.getcwd()
    if module and module not in sys.modules and not find_spec(module) and PathFinder.find_spec(module, [folder]):
        sys.path.append(folder)


def _one_line(error: BaseException) -> str:
    # Albumentations checks its arguments with pydantic, which surrounds the reason with a count, codes and a link.
    text = re.sub(r"\d+ validation errors? for \w+| \[type=.*|For further information.*", "", str(error))
    lines = [line.strip().removesuffix(":") for line in text.splitlines() if line.strip()]
    return ": ".join(lines[:2])
