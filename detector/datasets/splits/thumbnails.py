"""Tiny grey versions of images. They are kept in the user's cache folder, so an image is decoded only once."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from detector.datasets.splits.fingerprints import fingerprint
from detector.files import cache_folder
from detector.hardware import cores
from detector.media.images import UnreadableImageError, read_image

SIDE = 16
BAR_NOISE = 3  # grey levels by which a letterbox bar may vary
MAX_THREADS = 8  # each holds a decoded image
IMAGES_PER_TASK = 32
DATABASE = "thumbnails-1.sqlite"  # raise the number whenever thumbnails or fingerprints are made differently
MAX_STORED = 1_000_000  # images, of about 500 bytes each


class Thumbnail(NamedTuple):
    """A file's fingerprint, and its SIDE x SIDE grey levels."""

    fingerprint: float
    pixels: bytes


BLANK = bytes(SIDE * SIDE)
MISSING = Thumbnail(np.nan, BLANK)  # a file that was deleted during a run must not cost the run its report

_in_memory: dict[bytes, Thumbnail] = {}


def read_thumbnails(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the [N] fingerprints and the [N, SIDE, SIDE] uint8 thumbnails of the images at these absolute paths."""
    keys = {path: key for path in paths if (key := _key(path))}
    _in_memory.update(_load([key for key in keys.values() if key not in _in_memory]))
    new = [path for path, key in keys.items() if key not in _in_memory]
    tasks = [new[start : start + IMAGES_PER_TASK] for start in range(0, len(new), IMAGES_PER_TASK)]
    with ThreadPoolExecutor(min(cores(), MAX_THREADS)) as pool:
        decoded = {keys[path]: made for task in pool.map(_decode_all, tasks) for path, made in task.items()}
    _in_memory.update(decoded)
    _store(decoded)

    thumbnails = [_in_memory.get(keys.get(path, b""), MISSING) for path in paths]
    pixels = np.frombuffer(b"".join(thumbnail.pixels for thumbnail in thumbnails), np.uint8)
    return np.array([thumbnail.fingerprint for thumbnail in thumbnails]), pixels.reshape(-1, SIDE, SIDE)


def _key(path: str) -> bytes | None:
    """Name a file as it is now, or return None if it is gone. Tools may preserve `mtime`, but never `ctime`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.fsencode(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}")


def _open_database() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return sqlite3.connect(cache_folder() / DATABASE)


def _load(keys: Sequence[bytes]) -> dict[bytes, Thumbnail]:
    """Return the stored thumbnails among `keys`. A cache that is new, read-only or damaged only costs time."""
    found: dict[bytes, Thumbnail] = {}
    if not keys:
        return found
    with suppress(OSError, sqlite3.Error), closing(_open_database()) as database:
        database.execute("BEGIN")  # one lock for all the look-ups
        for key in keys:
            if row := database.execute("SELECT fingerprint, pixels FROM thumbnails WHERE key = ?", [key]).fetchone():
                found[key] = Thumbnail(*row)
    return found


def _store(thumbnails: dict[bytes, Thumbnail]) -> None:
    """Add thumbnails to the cache, and drop the oldest ones past MAX_STORED."""
    if not thumbnails:
        return
    rows = ((key, *thumbnail) for key, thumbnail in thumbnails.items())
    with suppress(OSError, sqlite3.Error), closing(_open_database()) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS thumbnails (key BLOB PRIMARY KEY, fingerprint REAL, pixels BLOB)")
        database.executemany("INSERT OR IGNORE INTO thumbnails VALUES (?, ?, ?)", rows)
        database.execute("DELETE FROM thumbnails WHERE rowid <= (SELECT max(rowid) FROM thumbnails) - ?", [MAX_STORED])


def _decode_all(paths: Iterable[str]) -> dict[str, Thumbnail]:
    thumbnails = {}
    for path in paths:
        with suppress(OSError):
            thumbnails[path] = Thumbnail(fingerprint(path), _decode(path))
    return thumbnails


def _decode(path: str) -> bytes:
    import cv2

    try:
        pixels, _ = read_image(path, 2 * SIDE)
    except UnreadableImageError:  # training names it when it gets there
        return BLANK
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    grey = _without_bars(_without_bars(grey).T).T
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA).tobytes()


def _without_bars(grey: np.ndarray) -> np.ndarray:
    """Cut off plain bars above and below a picture. Their edges would make all letterboxed images look alike."""
    is_plain = np.abs(grey.astype(np.int16) - grey[0, 0]).max(axis=1) <= BAR_NOISE
    height = min(is_plain.argmin(), is_plain[::-1].argmin())
    if not 0 < height < len(grey) / 3:
        return grey
    return grey[height + 1 : -height - 1] if len(grey) > SIDE else grey  # the next row is partly bar
