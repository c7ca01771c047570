"""Checkpoints already converted for OpenVINO, kept in the user's cache folder under a hash of their content."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from detector.errors import UserError

MAX_BYTES = 2 * 2**30
MODEL = "model.xml"
PACKAGE = Path(__file__).parents[2]
CODE = ("model/*.py", "boxes/priors.py", "inference/runtimes/*.py")  # what a conversion depends on


def entry_for(contents: Iterable[bytes]) -> Path:
    """Where the model whose files have these contents is, or would be, cached."""
    code = sorted(path for pattern in CODE for path in PACKAGE.glob(pattern))
    digest = hashlib.sha256()
    for content in [*contents, *map(Path.read_bytes, code)]:
        digest.update(hashlib.sha256(content).digest())
    root = Path(os.environ.get("DETECTOR_CACHE") or user_cache_path("detector"))
    return root / "openvino" / digest.hexdigest()[:32] / MODEL


def use(entry: Path) -> bool:
    """Whether the entry is there. Asking makes it the last to be dropped."""
    with suppress(OSError):
        os.utime(entry)
    return os.path.isfile(entry)


def store(entry: Path, write: Callable[[Path], None]) -> None:
    """Add an entry whole or not at all. A cache that cannot be written only costs time."""
    root = entry.parents[1]
    with suppress(OSError, UserError):
        root.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=root) as partial:
            (folder := Path(partial) / "entry").mkdir()
            write(folder / MODEL)
            folder.rename(entry.parent)  # fails if another process was quicker
        total = 0
        for model in sorted(root.glob(f"*/{MODEL}"), key=os.path.getmtime, reverse=True):
            total += sum(file.stat().st_size for file in model.parent.iterdir())
            if total > MAX_BYTES:
                drop(model)


def drop(entry: Path) -> None:
    shutil.rmtree(entry.parent, ignore_errors=True)
