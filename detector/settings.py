"""Checked settings, and their defaults in conf/, for the command line and for the Python classes alike."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import yaml

from detector.errors import UserError, nearest

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # installed, or a checkout


def preset(group: str, name: str = "default") -> dict[str, Any]:
    """Return the values of conf/GROUP/NAME.yaml, on top of those of the files in its `defaults` list."""
    files = {file.stem: file for file in (CONF / group).glob("*.yaml")}
    if name not in files:
        raise UserError(f"There is no {group}={name}. {nearest(name, files)}")
    own = yaml.safe_load(files[name].read_bytes())
    inherited: dict[str, Any] = {}
    for parent in own.pop("defaults", []):
        if parent != "_self_":
            inherited |= preset(group, parent)
    return inherited | own


def field_names(kind: Any) -> set[str]:
    """Return the names of a dataclass's fields."""
    return {field.name for field in fields(kind)}


def checked[T](kind: type[T], values: Mapping[str, Any], group: str = "") -> T:
    """Build a dataclass from plain values, and refuse any of the wrong name, type or range.

    Args:
        kind: The dataclass.
        values: Its fields' values. Text becomes a `Path` where the field asks for one.
        group: The config group, such as "optim", that a message puts before the key.
    """
    prefix = f"{group}." if group else ""
    hints = get_type_hints(kind)
    for name, value in values.items():
        if name not in field_names(kind):
            raise UserError(f"There is no key {prefix}{name}. {nearest(name, field_names(kind))}")
        literals = [hint for hint in (hints[name], *get_args(hints[name])) if get_origin(hint) is Literal]
        if literals and isinstance(value, str) and value not in get_args(literals[0]):
            raise UserError(f"{prefix}{name} cannot be {value}. {nearest(value, get_args(literals[0]))}")
    try:
        return msgspec.convert(
            msgspec.to_builtins(values, enc_hook=_plain), kind, dec_hook=lambda _, path: Path(os.path.expanduser(path))
        )
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise UserError(f"Bad value for {prefix}{key.rstrip('`')}: {problem}.") from error


def _plain(value: Any) -> Any:
    """Let a Python caller pass a `Path`, or a NumPy number, where the command line has text or a plain number."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
