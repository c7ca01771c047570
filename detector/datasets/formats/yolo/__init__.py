"""YOLO: one text file for each image, with a row `class x y width height` for each box, in fractions of the image.

The rows hold neither class names nor splits, so this format takes three more modules: `config` for data.yaml and
obj.data, `names` for the class names, and `rows` for the label files themselves.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import yaml

from detector.datasets.formats.base import Format, LabelWriter
from detector.datasets.formats.yolo.config import CONFIG_SUFFIXES, configured_splits, find_config, is_config
from detector.datasets.formats.yolo.names import NUMBERED, describe_folders
from detector.datasets.formats.yolo.rows import RowReader, holds_fractions
from detector.datasets.labels import ImageLabels, Labelling, classes_in
from detector.datasets.layout.files import folder_of, starts_with_box_row, stem_of
from detector.datasets.layout.matching import Matcher
from detector.datasets.layout.members import find_lists
from detector.datasets.layout.per_image import Matches, match_by_name, pair_with_images, parse_splits, split_members
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.datasets.records import Record

ROW = "{} {:.6f} {:.6f} {:.6f} {:.6f}\n"


def opens(path: str) -> bool:
    return path.lower().endswith(CONFIG_SUFFIXES)


def find(tree: Tree) -> str | None:
    return next(filter(starts_with_box_row, _named_like_images(tree)), None)


def find_trace(tree: Tree) -> str | None:
    """Label files that are empty or were renamed, or a config whose data lies elsewhere."""
    traces = _named_like_images(tree) or list(filter(is_config, tree.files(*CONFIG_SUFFIXES)))
    return traces[0] if traces else next(filter(starts_with_box_row, tree.files(".txt")), None)


def read(request: Request) -> Labelling:
    tree, problems = request.tree, request.problems
    config = find_config(request)
    described = configured_splits(config, request) if config else {}
    matcher = Matcher(tree)
    matches = match_by_name(tree.files(".txt"), matcher)
    matches = {file: images for file, images in matches.items() if images or starts_with_box_row(file)}
    label_files = pair_with_images(_without_source_labels(matches, request), problems)
    if not label_files:
        raise request.no_labels("YOLO")
    members = split_members(request, described or find_lists(tree, problems), label_files, matcher)
    folders = describe_folders(request, config, label_files, members)
    reader = RowReader([file for file in label_files.values() if file], problems)

    def parse(image: str, file: str) -> ImageLabels:
        folder = folders[folder_of(file)]
        return reader.read(image, file, folder.names, folder.has_keypoints)

    splits = parse_splits(members, request.needed_splits(members), label_files, parse)
    if any(folder.names is NUMBERED for folder in folders.values()):
        problems.notes.append("No class names were found, so the classes are numbered. Name them with data.names=FILE.")
        used = classes_in(labels for images in splits.values() for labels in images)
        highest = max((int(name) for name in used if name.isdecimal()), default=-1)
        numbers = [str(label) for label in range(highest + 1)]
        return Labelling(members, splits, numbers + sorted(used.difference(numbers)))
    classes = dict.fromkeys(name for folder in folders.values() for name in folder.names.values())
    return Labelling(members, splits, list(classes))


def _named_like_images(tree: Tree) -> list[str]:
    stems = tree.image_stems()
    return [path for path in tree.files(".txt") if stem_of(path) in stems or stem_of(stem_of(path)) in stems]


def _without_source_labels(matches: Matches, request: Request) -> Matches:
    """Leave out folders of text files that the YOLO labels were converted from, such as VisDrone's or KITTI's."""
    files_by_folder, folders_by_stem = defaultdict(list), defaultdict(list)
    for file in matches:
        files_by_folder[folder_of(file)].append(file)
    if len(files_by_folder) < 2:
        return matches
    for file in matches:
        folders_by_stem[stem_of(file)].append(folder_of(file))
    is_yolo = {folder: holds_fractions(files) for folder, files in files_by_folder.items()}
    converted = {stem for stem, folders in folders_by_stem.items() if any(is_yolo[folder] for folder in folders)}
    yolo_images = {image for file, images in matches.items() if is_yolo[folder_of(file)] for image in images}

    def is_source(folder: str) -> bool:
        """Most of its files have a converted namesake, and no image of their own."""
        files = files_by_folder[folder]
        repeats = [file for file in files if stem_of(file) in converted and yolo_images.issuperset(matches[file])]
        return is_yolo[folder] is False and len(repeats) >= len(files) / 2

    sources = set(filter(is_source, files_by_folder))
    if sources:
        first = request.problems.short(min(sources))
        request.problems.notes.append(f"Passed over text files that are not YOLO rows, such as those in {first}.")
    return {file: images for file, images in matches.items() if folder_of(file) not in sources}


class YoloWriter(LabelWriter):
    """Writes images/ and labels/, and the class names where each tool looks for them."""

    keeps_ignored = False

    def add(self, record: Record, split: str) -> None:
        boxes, labels = record.boxes[~record.ignore].astype(float), record.labels[~record.ignore]
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        rows = np.hstack([centres, sizes]) / np.tile([record.width, record.height], 2)
        lines = (ROW.format(label, *row) for label, row in zip(labels, rows, strict=True))
        self.write(self.folder / "labels" / split / f"{record.path.stem}.txt", "".join(lines))

    def finish(self, splits: Sequence[str]) -> None:
        names = "".join(f"{name}\n" for name in self.classes)
        self.write(self.folder / "classes.txt", names)  # for Label Studio
        for split in splits:
            self.write(self.folder / "labels" / split / "classes.txt", names)  # for labelImg
        config: dict[str, object] = {split or "train": f"images/{split}".rstrip("/") for split in splits}
        config["names"] = dict(enumerate(self.classes))
        self.write(self.folder / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


FORMAT = Format(
    "yolo", "YOLO", find, read, "background", opens=opens, find_trace=find_trace, preference=3, writer=YoloWriter
)
