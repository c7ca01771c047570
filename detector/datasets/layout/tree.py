"""The files of a data set, listed once."""

import os
from collections import defaultdict
from pathlib import Path

from detector.datasets.layout.files import head_of, is_inside, name_of, stem_of
from detector.datasets.layout.names import CONTENT_WORDS, SPLITS, mentioned_split, named_splits, words_of
from detector.media.images import IMAGE_SUFFIXES

NOT_DATA = {"__MACOSX", "$RECYCLE.BIN", "lost+found", "@eaDir", "node_modules", "site-packages", "runs"}
NOT_DATA |= {"SegmentationClass", "SegmentationObject", "SegmentationClassAug"}  # masks, named as the photos are
INSPECTION = "problems.txt"  # marks a folder that `inspect` wrote
MAX_NAMED_LIKE_IMAGES = 20  # more label files than this that are named like images each label one image


class Tree:
    """Every file under the folders that were included, in a fixed order.

    Attributes:
        root: the data set's folder.
        images: the path of every image.
        inspections: the folders that `inspect` wrote inside the set. Their files repeat the set's, and are not listed.
        drawn: the folders of pictures on which `predict` has drawn its boxes. They are not listed either.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.images: list[str] = []
        self.inspections: list[str] = []
        self.drawn: list[str] = []
        self._tops = [root]
        self._others: dict[str, list[str]] = defaultdict(list)
        self._subfolders: dict[str, list[str]] = {}
        self._image_holders: set[str] = set()
        self._splits_within: dict[str, dict[str, str]] = {}
        self._split_of: dict[str, str | None] = {}
        self._image_stems: set[str] | None = None

    def files(self, *suffixes: str) -> list[str]:
        """The files other than images that have one of these lower-case suffixes."""
        return [path for suffix in suffixes for path in self._others[suffix]]

    def set_files(self, *suffixes: str) -> list[str]:
        """Those of `files` that may label many images. This spares opening a set's thousands of per-image files."""
        files, stems = self.files(*suffixes), self.image_stems()
        others = [path for path in files if stem_of(path) not in stems]
        return files if len(files) - len(others) <= MAX_NAMED_LIKE_IMAGES else others

    def image_stems(self) -> set[str]:
        if self._image_stems is None:
            self._image_stems = set(map(stem_of, self.images))
        return self._image_stems

    def include(self, folder: str) -> None:
        """List a folder. If it lies in an `images` folder, also list the parallel folder that holds its labels."""
        if folder in self._subfolders:
            return
        self._walk(folder, ())
        parts = Path(folder).parts
        for at in range(1, len(parts)):
            if parts[at].lower() in ("images", "jpegimages"):
                for parallel in ("labels", "annotations", "Annotations"):
                    self._walk(os.path.join(*parts[:at], parallel, *parts[at + 1 :]), ())
        self._splits_within, self._split_of, self._image_stems = {}, {}, None

    def include_as_root(self, folder: str) -> None:
        """List a folder whose own path, like the root's, says nothing about splits."""
        self._tops.append(folder)
        self.include(folder)

    def is_under_root(self, path: str) -> bool:
        """Whether a path lies in the root, or in a folder that was included as one."""
        return any(is_inside(path, top) for top in self._tops)

    def split_of(self, folder: str) -> str | None:
        """The split that a folder belongs to, going by its path below the root.

        A name that says nothing but a split counts most, so `train_data/val` is val. Among equals the outermost
        counts, because `test/train` holds pictures of trains.
        """
        if folder not in self._split_of:
            parent = max((top for top in self._tops if is_inside(folder, top)), key=len, default="")
            found: list[tuple[bool, int, str]] = []
            for name in filter(None, folder.removeprefix(parent).split(os.sep)):
                if split := self._splits_in(parent, name).get(name):
                    says_more = any(word not in CONTENT_WORDS and word not in SPLITS for word in words_of(name))
                    found.append((says_more, len(found), split))
                parent = os.path.join(parent or os.sep, name)
            self._split_of[folder] = min(found)[-1] if found else None
        return self._split_of[folder]

    def doubtful_folders(self) -> list[str]:
        """The folders of images whose names have a word for val or test, but that were not taken for that split."""
        folders = [folder for folder in self._image_holders if folder not in self._tops and not self.split_of(folder)]
        return sorted(folder for folder in folders if mentioned_split(name_of(folder)) in ("val", "test"))

    def _splits_in(self, parent: str, name: str) -> dict[str, str]:
        if parent not in self._subfolders:
            return named_splits([name], [name])
        if parent not in self._splits_within:
            names = self._subfolders[parent]
            holders = [name for name in names if os.path.join(parent, name) in self._image_holders]
            self._splits_within[parent] = named_splits(names, holders or names)
        return self._splits_within[parent]

    def _walk(self, folder: str, route: tuple[Path, ...]) -> None:
        """List a folder and all beneath it. `route` holds the real paths of the folders above it."""
        if folder in self._subfolders or not os.path.isdir(folder):
            return
        real = Path(folder).resolve()
        if any(passed.is_relative_to(real) for passed in route):  # a link that leads back up
            return
        is_inspection = (real / INSPECTION).exists()
        if is_inspection and route:
            self.inspections.append(folder)
            return
        self._subfolders[folder] = []
        with os.scandir(folder) as entries:
            listing = sorted((entry.name, entry.path, entry.is_dir()) for entry in entries)
        for name, path, is_folder in listing:
            if name.startswith(".") or name in NOT_DATA:
                continue
            if is_folder and name == "pictures" and _holds_predictions(folder):
                self.drawn.append(path)
            elif is_folder:
                self._walk(path, (*route, real))
                self._subfolders[folder].append(name)
                if path in self._image_holders:
                    self._image_holders.add(folder)
            elif (suffix := name[name.rfind(".") :].lower()) not in IMAGE_SUFFIXES:
                self._others[suffix].append(path)
            elif not (is_inspection and name.startswith(("labelled_", "augmented"))):  # contact sheets
                self.images.append(path)
                self._image_holders.add(folder)


def _holds_predictions(folder: str) -> bool:
    """Whether `predict` wrote this folder, whose `pictures` then have boxes drawn on them."""
    head = head_of(os.path.join(folder, "predictions.json"), 8192)
    return head.startswith(b"[") and b'"image"' in head and b'"detections"' in head
