"""Recognising a file by its bytes, whatever it is called."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

TAIL_BYTES = 8192
COMPRESSED_STARTS = (b"\xff\xd8", b"\x89PNG", b"RIFF")  # JPEG, PNG and WebP


def fingerprint(path: str) -> float:
    """Return a number in [0, 1) that identical files share, and others almost never do.

    Compressed images differ all through, so their length and their last bytes are enough to tell them apart.
    Other formats are read whole.
    """
    with open(path, "rb") as file:
        is_compressed = file.read(4).startswith(COMPRESSED_STARTS)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - TAIL_BYTES, 0) if is_compressed else 0)
        digest = hashlib.sha256(size.to_bytes(8) + file.read()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def identical_files(paths: Iterable[str]) -> list[list[str]]:
    """Return the groups of two or more byte-identical files.

    A file is read whole only if its size and its fingerprint both equal another's.
    """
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
