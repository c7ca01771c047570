"""The one error that users see."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause, the file and the way out, in a line or two."""


class DivergedError(UserError):
    """Training has made the loss or a weight NaN or infinite."""

    def __init__(self, step: int, lr: float) -> None:
        super().__init__(
            f"The loss is no longer finite at step {step}; any checkpoint saved before is intact. "
            f"Try a lower learning rate, such as optim.lr={lr / 4:g}, or trainer.precision=32."
        )


class Stopped(SystemExit):
    """Ends a process that has saved its run after a signal. Its status is 128 plus the signal's number."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt word to the valid one, or lists the valid ones if none is near."""
    choices = sorted(choices)
    if close := get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(choices)}."


def optional_module(name: str, purpose: str, packages: str) -> ModuleType:
    """Import a library that only `purpose` needs, or tell the user to install `packages`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(f"{purpose} needs {name}. Install it with: pip install {packages}") from error


def some(names: Sequence[str], most: int = 10) -> str:
    """A list of names that stays short."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
