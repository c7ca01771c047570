"""Checks of a transform's arguments, so that a bad value fails when it is built and not in the midst of training."""

from collections.abc import Sequence
from numbers import Real
from typing import Any


def number(name: str, value: Any, low: float, high: float) -> Any:
    """Return `value` if it is a number from `low` to `high`, and raise a `ValueError` that names it if not."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return value


def numbers(name: str, values: Any, low: float, high: float) -> tuple[float, ...]:
    """Return `values` as a tuple, if it is a list of numbers from `low` to `high`."""
    if not is_list(values):
        raise ValueError(f"{name} must be a list of numbers, not {values!r}.")
    return tuple(number(f"each of {name}", value, low, high) for value in values)


def interval(name: str, values: Any, low: float, high: float) -> tuple[float, ...]:
    """Return `values` as a tuple, if it is the two ends of a range within `low` to `high`."""
    if not is_list(values) or len(values) != 2:
        raise ValueError(f"{name} must be a pair [lowest,highest], not {values!r}.")
    return numbers(name, values, low, high)


def is_list(value: Any) -> bool:
    """Say whether `value` is a sequence other than text."""
    return isinstance(value, Sequence) and not isinstance(value, str)
