"""The files of a data set, listed once, and what the names of their folders say.

Paths are absolute strings here: `Path` objects would cost more than reading the labels.
"""

import os
import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from detector.media.images import IMAGE_SUFFIXES

NOT_DATA = {"__MACOSX", "$RECYCLE.BIN", "lost+found", "@eaDir", "node_modules", "site-packages", "runs"}
NOT_DATA |= {"SegmentationClass", "SegmentationObject", "SegmentationClassAug"}  # masks, named as the photos are
INSPECTION = "problems.txt"  # marks the results of `inspect`, whose annotations would pass for a second format
# Words that say what a folder holds, not which part of the set it is.
ROLES = {"images", "image", "imgs", "img", "jpegimages", "photos", "pictures", "imagesets", "main"}
ROLES |= {"labels", "label", "annotations", "annotation", "annots", "anns", "ann", "xml", "xmls", "txt", "instances"}
SPLIT_ORDER = ("train", "val", "trainval", "test")
SPLITS = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "validate", "minival"), "val")


class Tree:
    """Every file under the folders that were included, by suffix, in a fixed order."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.images: list[str] = []
        self._others: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self._others[suffix]]

    def include(self, folder: str) -> None:
        """List a folder and, if it lies in an `images` folder, its twin that holds the labels."""
        if folder in self._folders:
            return
        self._walk(folder, ())
        parts = Path(folder).parts
        for at in range(1, len(parts)):
            if parts[at].lower() in ("images", "jpegimages"):
                for twin in ("labels", "annotations", "Annotations"):
                    self._walk(os.path.join(*parts[:at], twin, *parts[at + 1 :]), ())

    def split_of(self, path: str) -> str | None:
        """The split that a folder, or a file without its suffix, is named after. The root's own name says nothing."""
        return split_named(path.removeprefix(self.root))

    def _walk(self, folder: str, route: tuple[Path, ...]) -> None:
        if folder in self._folders or not os.path.isdir(folder):
            return
        real = Path(folder).resolve()
        if any(passed.is_relative_to(real) for passed in route):  # a link back up
            return
        if route and (real / INSPECTION).exists():
            return
        self._folders.add(folder)
        with os.scandir(folder) as entries:
            listing = sorted((entry.name, entry.path, entry.is_dir()) for entry in entries)
        for name, path, is_folder in listing:
            if name.startswith(".") or name in NOT_DATA:
                continue
            if is_folder:
                self._walk(path, (*route, real))
            else:
                suffix = name[name.rfind(".") :].lower()
                (self.images if suffix in IMAGE_SUFFIXES else self._others[suffix]).append(path)


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def stem_of(path: str) -> str:
    return name_of(path).rpartition(".")[0]


def folded(name: str) -> str:
    """A name as Windows and macOS compare it, since lists and labels are often written there."""
    return unicodedata.normalize("NFC", name).lower()


@lru_cache(maxsize=4096)
def place_of(folder: str) -> tuple[str, ...]:
    """The words that tell a folder from others: `images/val`, `labels/val` and `val_labels` are one place."""
    return tuple(SPLITS.get(word, word) for word in re.findall(r"[^\W_]+", folded(folder)) if word not in ROLES)


@lru_cache(maxsize=4096)
def split_named(path: str) -> str | None:
    """The split in a relative path such as `valid/images`, `train2017` or `obj_Train_data`.

    A name that says nothing else counts most (`train_data/val`), then the outermost (`test/train` holds trains).
    """
    parts = [re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower()) for part in path.split(os.sep)]
    for words in sorted(parts, key=lambda words: bool({*words} - ROLES - SPLITS.keys())):
        if len(named := {SPLITS[word] for word in words if word in SPLITS}) == 1:
            return named.pop()
    return None
