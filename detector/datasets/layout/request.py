"""From the `data.*` keys to a listed data set that a format can read."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from detector.datasets.layout.archives import is_zip, unpacked_root
from detector.datasets.layout.files import stem_of
from detector.datasets.layout.members import PathsBySplit, include_split
from detector.datasets.layout.names import CONTENT_WORDS, SPLIT_ORDER
from detector.datasets.layout.tree import Tree
from detector.datasets.problems import Problems
from detector.datasets.source import DataSource
from detector.errors import UserError

SET_SUFFIXES = (".json", ".xml", ".csv", ".tsv")  # a split that is given as such a file is not a list of images
# Files that may hold labels, whether or not any format reads them.
LABEL_SUFFIXES = [*SET_SUFFIXES, ".txt", ".jsonl", ".ndjson", ".odgt", ".xlsx", ".xls", ".ods", ".mat", ".parquet"]
LABEL_SUFFIXES += [".tfrecord", ".tfrecords", ".record", ".pkl", ".npy", ".npz", ".h5", ".geojson", ".manifest"]


@dataclass(frozen=True)
class Request:
    """All that a format needs to read one data set.

    Attributes:
        source: the `data.*` keys.
        tree: the set's files.
        root_file: `data.root`, where that is a file such as data.yaml.
        given: the folder or file that the user gave for each split, with `data.train` and the like.
        only: the splits that the caller wants, or None for all.
        problems: collects what is skipped or mended.
    """

    source: DataSource
    tree: Tree
    root_file: str | None
    given: dict[str, str]
    only: Collection[str] | None
    problems: Problems

    def needed_splits(self, members: PathsBySplit) -> list[str]:
        """The splits that must be read to answer for those in `only`.

        What "val" means depends on the training split, and on the test split where that shares their images.
        """
        everything = self.only is None or bool(set(self.only) - {"val", *members})
        wanted = set(members if everything else self.only or ())
        if wanted & {"train", "val", "trainval"}:
            wanted |= {"train", "val", "trainval"}
            tested = set(members.get("test", ()))
            if any(not tested.isdisjoint(members.get(split, ())) for split in wanted) or not wanted & members.keys():
                wanted.add("test")
        return [split for split in SPLIT_ORDER if split in wanted and split in members]

    def no_labels(self, title: str) -> UserError:
        """The error for a set in which no label file of the format called `title` belongs to an image."""
        root, count = self.tree.root, len(self.tree.images)
        if self.tree.drawn and not count:
            return UserError(
                f"The only images in {root} are those in {self.tree.drawn[0]}, which have boxes drawn on them. "
                "Copy the original photos into the folder of their labels, or run predict again with labels=."
            )
        archives = self.tree.files(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z")
        advice = f"Unpack {archives[0]} first." if archives else "Give the folder that holds both images and labels."
        return UserError(f"{root} holds no {title + ' ' if title else ''}labels for its images ({count:,}). {advice}")

    def likely_label_file(self) -> str | None:
        """The file that most probably holds the labels, whatever its format: one named like an image, or a big one."""
        files = [path for path in self.tree.files(*LABEL_SUFFIXES) if os.path.isfile(path)]
        files = [path for path in files if not stem_of(path).lower().startswith(("readme", "licen", "problems"))]
        named_like_image = (path for path in files if stem_of(path) in self.tree.image_stems())
        return self.root_file or next(named_like_image, None) or max(files, key=os.path.getsize, default=None)


def open_set(source: DataSource, root: Path | None, only: Collection[str] | None) -> Request:
    """List the files under `root`, and those of the splits that the user gave."""
    if root is None and not source.given_splits:
        raise UserError("Say where the data set is, with data.root=FOLDER.")
    if root and not os.path.exists(root):
        raise UserError(f"data.root={root} does not exist.")
    folder = _unzipped(os.path.abspath(root or "."))
    root_file = None if os.path.isdir(folder) else folder
    if root_file:
        folder = _set_folder_of(root_file)
    given = {split: _find_given(split, path, folder if root else None) for split, path in source.given_splits.items()}
    tree = Tree(folder if root else os.path.commonpath([_set_folder_of(path) for path in given.values()]))
    if root:
        tree.include(folder)
    for path in given.values():
        is_label_file = path.lower().endswith(SET_SUFFIXES)
        if not is_label_file:
            include_split(tree, path)
        if not root and (is_label_file or not tree.images):
            tree.include(_set_folder_of(path))
    return Request(source, tree, root_file, given, only, Problems(tree.root))


def _find_given(split: str, written: Path, root: str | None) -> str:
    """A split's path is relative to the root or, failing that, to the current folder."""
    for path in (os.path.join(root or "", written), written):
        if os.path.exists(path):
            return _unzipped(os.path.abspath(path))
    raise UserError(f"data.{split}={written} does not exist{f', here or in {root}' if root else ''}.")


def _unzipped(path: str) -> str:
    return unpacked_root(path) if is_zip(path) else path


def _set_folder_of(path: str) -> str:
    """The folder of the set that a file belongs to, which lies above `annotations` or `ImageSets/Main`."""
    folder = Path(path).parent
    while folder.name.lower() in CONTENT_WORDS:
        folder = folder.parent
    return str(folder)
