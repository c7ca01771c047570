"""What a data set holds, as tables and sentences."""

from collections import Counter

import numpy as np
from rich.box import SIMPLE
from rich.table import Table
from rich.text import Text

from detector.boxes.anchors import fit_anchors, shape_iou
from detector.data.framing import TOO_SMALL, input_shapes, too_small
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Records
from detector.datasets.splits.fingerprints import identical_files

ANCHORS = 9


def split_table(dataset: Dataset, input_size: tuple[int, int]) -> Table:
    """Count each split's images and boxes. `input_size` is the network's height and width, in pixels."""
    caption = (
        f"Ignored: difficult or crowd. Too small: a side under {TOO_SMALL} px "
        f"at an input of {input_size[0]}x{input_size[1]}; a larger size= helps."
    )
    table = _table("split", "images", "backgrounds", "boxes", "ignored", "too small", "usual size", caption=caption)
    for name, records in dataset.splits.items():
        backgrounds = (np.diff(records.starts) == 0).sum()
        small = too_small(input_shapes(records, input_size)).sum()
        counts = len(records), backgrounds, len(records.boxes), records.ignore.sum(), small
        [((width, height), _)] = Counter(map(tuple, records.sizes.tolist())).most_common(1)
        table.add_row(name, *(f"{count:,}" for count in counts), f"{width}x{height}")
    return table


def class_table(dataset: Dataset) -> Table:
    """Count each class's boxes in each split."""
    table = _table("boxes of class", *dataset.splits)
    counts = np.array(
        [np.bincount(records.labels, minlength=len(dataset.classes)) for records in dataset.splits.values()]
    )
    for name, row in zip(dataset.classes, counts.T, strict=True):
        table.add_row(Text(name), *(f"{count:,}" for count in row))
    return table


def anchor_fit(records: Records, input_size: tuple[int, int]) -> str:
    """Fit anchors to the boxes at an input height and width, and say how well they cover them."""
    if not len(shapes := input_shapes(records, input_size)):
        return "There are no boxes to fit anchors to."
    anchors = fit_anchors(shapes, ANCHORS)
    best = shape_iou(shapes, anchors).max(axis=1)
    return (
        f"Anchors, in pixels at the input: {' '.join(f'{width:.0f}x{height:.0f}' for width, height in anchors)}\n"
        f"A box's best anchor has a mean IoU of {best.mean():.2f}, and at least 0.5 for {(best >= 0.5).mean():.1%}."
    )


def note_overlaps(dataset: Dataset, problems: Problems) -> None:
    """Record byte-identical images, and classes that have boxes only outside the training split."""
    splits = {name: records.paths.tolist() for name, records in dataset.splits.items()}
    if "train" in splits:
        splits.pop("trainval", None)  # it repeats train and val on purpose
    splits_of_image: dict[str, list[str]] = {}
    for name, paths in splits.items():
        for path in paths:
            splits_of_image.setdefault(path, []).append(name)
    groups = identical_files(splits_of_image)
    grouped = {path for group in groups for path in group}
    in_several_splits = [[path] for path, names in splits_of_image.items() if len(names) > 1 and path not in grouped]
    for group in groups + in_several_splits:
        names = list(dict.fromkeys(name for path in group for name in splits_of_image[path]))
        what = f"shared between {' and '.join(names)}" if len(names) > 1 else f"within {names[0]}"
        problems.add(f"Identical images {what}", group[0], " ".join(f"= {problems.short(p)}" for p in group[1:]))
    if training := dataset.splits.get("train") or dataset.splits.get("trainval"):
        used = np.concatenate([records.labels for records in dataset.splits.values()])
        for label in np.setdiff1d(used, training.labels):
            problems.add("Class with boxes, but none to train on", dataset.classes[label])


def _table(first: str, *headings: str, caption: str = "") -> Table:
    table = Table(box=SIMPLE, caption=caption, caption_justify="left")
    table.add_column(first, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table
