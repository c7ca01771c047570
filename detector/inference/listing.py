"""List the pictures and videos in a folder, or those that match a glob."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from detector.console import say, warn
from detector.errors import some
from detector.media.images import IMAGE_SUFFIXES
from detector.media.videos import ANIMATION_SUFFIXES, VIDEO_SUFFIXES, suffix_of

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | ANIMATION_SUFFIXES
# Files that usually lie among pictures. Nobody needs to be told that they were not read.
COMPANION_SUFFIXES = {
    *("", ".txt", ".xml", ".json", ".csv", ".yaml", ".yml", ".md", ".names", ".db", ".ini", ".xmp", ".py"),
    *(".ckpt", ".onnx", ".bin", ".weights", ".cfg"),
}
WILDCARD = re.compile(r"[*?[]")


def in_folder(root: str) -> list[str]:
    """Return the sorted paths of the pictures and videos in a folder and below it, linked folders included.

    Hidden files and the results of earlier runs are left out. The paths are strings, which cost little memory.
    """
    results: list[str] = []
    return _media(_walk(root, results), results)


def matching(pattern: str) -> list[str]:
    """Return the sorted paths of the pictures and videos that a glob matches, except the results of earlier runs."""
    results: list[str] = []
    return _media(_matches(pattern, results), results)


def _media(files: Iterator[str], results: list[str]) -> list[str]:
    """Keep the pictures and videos, and say what else there was. Reading `files` fills `results`."""
    media, others = [], Counter[str]()
    for file in files:
        if (suffix := suffix_of(file)) in MEDIA_SUFFIXES:
            media.append(file)
        elif suffix not in COMPANION_SUFFIXES:
            others[suffix] += 1
    if results:
        say(f"Left out the results of earlier runs in {some(sorted(results), 3)}.")
    if others:
        kinds = some([f"{count:,} {suffix}" for suffix, count in others.most_common()])
        say(f"Left out files that are not known as pictures or videos: {kinds}.")
    return sorted(media)


def _walk(root: str, results: list[str]) -> Iterator[str]:
    def report(error: OSError) -> None:
        warn(f"Cannot read the folder {error.filename}: {error.strerror}. Skipped.")

    top, visited = os.path.realpath(root), set()
    for folder, subfolders, files in os.walk(root, onerror=report, followlinks=True):
        real = os.path.realpath(folder)
        leads_up = real != top and top.startswith(os.path.join(real, ""))
        if real in visited or leads_up:
            subfolders.clear()
        elif folder != root and _holds_results(folder):
            results.append(folder)
            subfolders.clear()
        else:
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            yield from (os.path.join(folder, name) for name in files if not name.startswith("."))


def _matches(pattern: str, results: list[str]) -> Iterator[str]:
    named = os.path.dirname(WILDCARD.split(pattern)[0])  # the folder that the user spelt out

    @cache
    def is_left_out(folder: str) -> bool:
        if len(folder) <= len(named):
            return False
        if is_left_out(os.path.dirname(folder)):
            return True
        if _holds_results(folder):
            results.append(folder)
        return folder in results

    real_folder = cache(os.path.realpath)
    routes: dict[str, str] = {}  # links may lead to one folder in several ways, and the first counts
    for file in glob.iglob(pattern, recursive=True):
        folder = os.path.dirname(file)
        if not is_left_out(folder) and routes.setdefault(real_folder(folder), folder) == folder:
            yield file


def _holds_results(folder: str) -> bool:
    """Return whether `inspect` or `predict` wrote this folder. Both write pictures with boxes drawn on them."""
    if os.path.isfile(os.path.join(folder, "problems.txt")):
        return True
    if os.path.isfile(os.path.join(folder, "predictions.json")):  # a user may also keep one among the photos
        return not any(suffix_of(name) in MEDIA_SUFFIXES for name in os.listdir(folder))
    return False
