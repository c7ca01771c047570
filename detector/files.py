"""Writing results without losing any."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from detector.errors import UserError

RUNS = Path("runs")
BEST, LAST = "best.ckpt", "last.ckpt"  # in a training run's folder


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


def write_json(path: Path, document: Any, indent: int | None = None) -> None:
    with atomic(path) as file:
        file.write(json.dumps(document, indent=indent, ensure_ascii=False).encode())


def new_folder(out: Path | None, name: str) -> Path:
    """Make a folder for results: `out`, which must hold nothing yet, or else the next free `runs/NAME-N`."""
    if out is None:
        for number in count(1):
            try:
                (out := RUNS / f"{name}-{number}").mkdir(parents=True)
            except FileExistsError:
                continue
            return out
    assert out is not None
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already holds files, and results are never overwritten. Choose another out=.")
    out.mkdir(parents=True, exist_ok=True)
    return out
