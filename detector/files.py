"""Writing results without losing any."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from platformdirs import user_cache_path

from detector.errors import UserError

RUNS = Path("runs")
BEST, LAST = "best.ckpt", "last.ckpt"  # in a training run's folder
CONFIG = "config.yaml"  # the settings that a training run used
METRICS = "metrics.json"  # a training run writes it last, so it marks a finished run
WINDOWS_CLAIM = ".claimed"  # Windows cannot lock a folder, but deletes this file when its process ends

_claims: dict[Path, int] = {}  # the folders that this process has reserved, and their open handles


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Any earlier version of it is intact.") from error
    finally:
        if partial.is_file():
            partial.unlink()


def cache_folder() -> Path:
    """Return the folder for what can be made or fetched again: `DETECTOR_CACHE`, or one in the user's cache folder."""
    return Path(os.environ.get("DETECTOR_CACHE") or user_cache_path("detector"))


def write_json(path: Path, document: Any, indent: int | None = None) -> None:
    with atomic(path) as file:
        file.write(json.dumps(document, indent=indent, ensure_ascii=False).encode())


def new_folder(out: Path | None, name: str) -> Path:
    """Make a folder for results, which no other process can then take.

    Args:
        out: the folder, which must hold nothing yet. None stands for the next free `runs/NAME-N`.
        name: the command's name.
    """
    if out is None:
        return next(folder for number in count(1) if _create(folder := RUNS / f"{name}-{number}") and _claim(folder))
    _create(out)
    claimed = out.is_dir() and _claim(out)
    if not out.is_dir() or any(path.name != WINDOWS_CLAIM for path in out.iterdir()):
        raise UserError(f"{out} already holds files, and results are never overwritten. Choose another out=.")
    if not claimed:
        raise UserError(f"Another run is about to write its results to {out}. Choose another out=.")
    return out


def _create(folder: Path) -> bool:
    """Create a folder, and return whether it is new."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _claim(folder: Path) -> bool:
    """Reserve a folder that is still empty, and return whether that worked. The claim ends with this process."""
    for earlier in list(_claims):
        if earlier == folder.resolve() or not earlier.is_dir() or set(os.listdir(earlier)) - {WINDOWS_CLAIM}:
            os.close(_claims.pop(earlier))  # it is taken anew, or is gone, or is protected by its files
    if sys.platform == "win32":
        try:
            handle = os.open(folder / WINDOWS_CLAIM, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            return False
    else:
        import fcntl

        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)  # on the folder itself, so no file is left behind
        except BlockingIOError:
            os.close(handle)
            return False
    _claims[folder.resolve()] = handle
    return True
