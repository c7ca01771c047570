"""Builds typed objects from parts of a config."""

import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from detector.errors import UserError
from detector.settings import checked, field_names


def plain(value: Any) -> Any:
    """Return a config node as ordinary dicts and lists, with `${...}` resolved. Other values pass unchanged."""
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def typed[T](kind: type[T], node: Mapping[Any, Any], prefix: str = "") -> T:
    """Build a dataclass from a config node, and check each value's type and range.

    Args:
        kind: The dataclass. Keys that it has no field for are left for other dataclasses.
        node: The part of the config that holds the values.
        prefix: The node's own key, such as "optim", for messages.
    """
    return checked(kind, {name: plain(node[name]) for name in field_names(kind) if name in node}, prefix)


def instantiated(node: Any, key: str) -> Any:
    """Call the class or function that the node's `_target_` names, with the node's other keys as arguments.

    Args:
        node: A config node or a dict. Its `_target_` may be in a module in the working folder.
        key: The node's own key, such as "augment.crop", for messages.
    """
    target_of(node, key)
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise UserError(f"{key} cannot be built: {_one_line(error.__cause__ or error)}") from error


def target_of(node: Any, key: str) -> Any:
    """Import the class or function that the node's `_target_` names. The arguments are those of `instantiated`."""
    if not isinstance(node, Mapping) or not isinstance(node.get("_target_"), str):
        raise UserError(f"{key} needs a _target_ that names a class, as in +{key}={{_target_:package.Class}}.")
    _look_in_working_folder(node["_target_"].partition(".")[0])
    try:
        target = pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key} cannot be built from _target_={node['_target_']}: {_one_line(error)}.") from error
    if not callable(target):
        raise UserError(f"{key} cannot be built: _target_={node['_target_']} is not a class.")
    return target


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
