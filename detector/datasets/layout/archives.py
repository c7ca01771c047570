"""Unpacking zipped data sets into the cache folder, safely and only once."""

import hashlib
import os
import re
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from detector.console import say
from detector.datasets.layout.files import is_inside, stem_of
from detector.datasets.layout.names import CONTENT_WORDS, SPLITS
from detector.errors import UserError
from detector.files import cache_folder

MAX_FILES = 5_000_000
MAX_BYTES = 500 << 30
MAX_GROWTH = 100  # how many times its own size a zip file may unpack to; photos hardly grow at all
ALWAYS_ALLOWED_BYTES = 256 << 20  # labels alone may grow more, but stay small
ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def is_zip(path: str | Path) -> bool:
    return str(path).lower().endswith(".zip") and os.path.isfile(path)


def is_unpacked(path: str) -> bool:
    """Whether a file came out of a zip file. Such a zip is never unpacked in turn, as that evades the limits."""
    return is_inside(path, str(_cache()))


def _cache() -> Path:
    return Path(os.path.abspath(cache_folder() / "zips"))


def unpacked(archives: Sequence[str]) -> str:
    """Unpack zip files, each into a subfolder of its own name, and return the folder that holds those.

    The folder depends only on the files' paths, so the image paths that a run records stay valid. An archive is
    unpacked again when its content has changed or a file is missing from the cache.
    """
    from filelock import FileLock

    key = hashlib.sha256(b"\0".join(os.fsencode(os.path.realpath(path)) for path in archives)).hexdigest()[:16]
    folder = _cache() / key
    folder.mkdir(parents=True, exist_ok=True)
    names: list[str] = []
    with FileLock(folder / ".lock"):  # the processes of one job all read the set
        for path in archives:
            name = stem_of(path).lstrip(".") or "set"
            names.append(f"{name}_{len(names)}" if name in names else name)
            _unpack(path, folder / names[-1])
    return str(folder)


def unpacked_root(archive: str) -> str:
    """Unpack one zip file, and return the set's root in it, which lies beneath any folders that only wrap it."""
    folder = unpacked([archive])
    while True:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
        if len(names) != 1 or not os.path.isdir(inner := os.path.join(folder, names[0])):
            return folder
        is_archive_name = names[0] == stem_of(archive)
        if not is_archive_name and (names[0].lower() in CONTENT_WORDS or names[0].lower() in SPLITS):
            return folder
        folder = inner


def _unpack(path: str, folder: Path) -> None:
    try:
        with ZipFile(path) as archive:
            entries = _checked_entries(archive, path)
            contents = "\n".join(f"{name} {entry.CRC} {entry.file_size}" for name, entry in entries.items())
            digest, stamp = hashlib.sha256(contents.encode()).hexdigest(), folder.with_name(f".{folder.name}.digest")
            is_current = stamp.is_file() and stamp.read_text() == digest
            if is_current and all(os.path.isfile(os.path.join(folder, name)) for name in entries):
                return
            stamp.unlink(missing_ok=True)
            _extract(archive, entries, path, folder)
            stamp.write_text(digest)  # only now, so that an interrupted run starts again
    except ZIP_ERRORS as error:
        raise UserError(f"{path} is cut short, damaged or not a zip file ({error}). Download it again.") from error
    except OSError as error:
        raise UserError(f"Cannot unpack {path} into {folder}: {error.strerror or error}.") from error


def _checked_entries(archive: ZipFile, path: str) -> dict[str, ZipInfo]:
    """The archive's files by their relative paths. Refuses one that would leave its folder or pass a limit."""
    entries = {}
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")  # as some programs on Windows write it
        parts = [part for part in name.split("/") if part not in ("", ".")]
        has_drive = re.match(r"[A-Za-z]:/", name) or any(os.path.splitdrive(part)[0] for part in parts)
        if (name.startswith("/") and parts) or ".." in parts or has_drive:
            raise UserError(f"{path} holds {entry.filename!r}, which would lie outside its folder. It is not unpacked.")
        if entry.flag_bits & 1:  # the format's bit for encryption
            raise UserError(f"{path} is protected by a password. Unpack it yourself, and give the folder.")
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # `zipfile` unpacks the others without a memory bound
            raise UserError(f"{path} is compressed in an unusual way. Unpack it yourself, and give the folder.")
        if parts and not name.endswith("/") and "__MACOSX" not in parts:
            entries[os.path.join(*parts)] = entry
    # `zipfile` never returns more bytes than an entry declares, so the declared sizes can be trusted.
    size = sum(entry.file_size for entry in entries.values())
    limit = min(max(MAX_GROWTH * os.path.getsize(path), ALWAYS_ALLOWED_BYTES), MAX_BYTES)
    if size > limit or len(entries) > MAX_FILES:
        raise UserError(
            f"{path} would unpack to {len(entries):,} files and {size >> 20:,} MB, which passes the limit of "
            f"{MAX_FILES:,} files and {limit >> 20:,} MB. If you trust it, unpack it yourself and give the folder."
        )
    return entries


def _extract(archive: ZipFile, entries: dict[str, ZipInfo], path: str, folder: Path) -> None:
    """Replace the folder's content. Every entry becomes a plain file, and never a link."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    size = sum(entry.file_size for entry in entries.values())
    if size > shutil.disk_usage(folder).free:
        raise UserError(f"{path} needs {size >> 20:,} MB in {folder}. Free some space, or set DETECTOR_CACHE.")
    say(f"Unpacking {path}.")
    try:
        for name, entry in entries.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as packed, open(folder / name, "wb") as file:
                shutil.copyfileobj(packed, file)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
