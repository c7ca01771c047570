"""Recognising an image by its content."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

TAIL = 8192  # bytes


def fingerprint(path: str) -> float:
    """A number in [0, 1) that identical files share and others almost never do.

    Compressed data differs all through, so its length and its end are enough. Other formats are read whole.
    """
    with open(path, "rb") as file:
        compressed = file.read(4).startswith((b"\xff\xd8", b"\x89PNG", b"RIFF"))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - TAIL, 0) if compressed else 0)
        digest = hashlib.sha256(size.to_bytes(8) + file.read()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def identical_files(paths: Iterable[str]) -> list[list[str]]:
    """Groups of byte-identical files. Only those that cheaper tests cannot tell apart are read whole."""
    groups = [list(dict.fromkeys(paths))]
    tests: list[Callable[[str], Hashable]] = [os.path.getsize, fingerprint, _digest]
    for test in tests:
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for path in group:
                alike[number, test(path)].append(path)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
