"""The cache of checkpoints that were converted for OpenVINO. An entry is named by a hash of what it was made from."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from detector.errors import UserError
from detector.files import cache_folder

MAX_BYTES = 2 * 2**30
MODEL = "model.xml"
PACKAGE = Path(__file__).parents[2]
CODE = ("model/*.py", "boxes/priors.py", "inference/runtimes/**/*.py")  # what a conversion depends on


def entry_for(contents: Iterable[bytes]) -> Path:
    """Return the path at which the model whose files have these contents is, or would be, cached."""
    code = sorted(path for pattern in CODE for path in PACKAGE.glob(pattern))
    digest = hashlib.sha256()
    for content in [*contents, *map(Path.read_bytes, code)]:
        digest.update(hashlib.sha256(content).digest())
    return cache_folder() / "openvino" / digest.hexdigest()[:32] / MODEL


def use(entry: Path) -> bool:
    """Return whether the entry exists, and mark it as the most recently used."""
    with suppress(OSError):
        os.utime(entry)
    return os.path.isfile(entry)


def store(entry: Path, write: Callable[[Path], None]) -> None:
    """Add an entry atomically by calling `write(path)`, and drop the least recently used ones beyond `MAX_BYTES`.

    Errors are ignored, since a cache that cannot be written only costs time.
    """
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
    """Delete an entry."""
    shutil.rmtree(entry.parent, ignore_errors=True)
