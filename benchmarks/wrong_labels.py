"""How many spoilt labels come at the top of suspects.csv.

  python benchmarks/wrong_labels.py BCCD --train size=256 epochs=15

In a fraction of the training images, one box is dropped, given another class, or shifted by 30% to 60% of its size.
A model is trained on the spoilt labels, and then evaluated on them. The table counts the spoilt images that appear
in the first twice as many rows. The set's own mistakes compete for those rows, and count against the result.
"""

import argparse
import csv
from collections import Counter
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
from labelled_sets import write_yolo_split
from shared import DETECTOR, print_table, run, scratch

from detector.datasets.reading import read_dataset
from detector.datasets.records import Record
from detector.datasets.source import DataSource

KINDS = ("dropped", "relabelled", "shifted")


def spoil(image: Record, kind: str, num_classes: int, rng: np.random.Generator) -> Record:
    boxes, labels, row = image.boxes.copy(), image.labels.copy(), rng.integers(len(image.labels))
    if kind == "dropped":
        return replace(image, boxes=np.delete(boxes, row, axis=0), labels=np.delete(labels, row))
    if kind == "relabelled":
        labels[row] = (labels[row] + rng.integers(1, num_classes)) % num_classes
    else:
        angle, size = rng.uniform(0, 2 * np.pi), boxes[row, 2:] - boxes[row, :2]
        shift = rng.uniform(0.3, 0.6) * size * [np.cos(angle), np.sin(angle)]
        leaves_image = (boxes[row, :2] + shift < 0) | (boxes[row, 2:] + shift > [image.width, image.height])
        boxes[row] += np.tile(np.where(leaves_image, -shift, shift), 2)
    return replace(image, boxes=boxes.clip(0, [image.width, image.height] * 2), labels=labels)


def write_spoilt_set(root: Path, out: Path, fraction: float, seed: int) -> dict[str, str]:
    """Copy a set that has train and val splits, and return how each spoilt image, by its name, was spoilt."""
    dataset, rng = read_dataset(DataSource(root)), np.random.default_rng(seed)
    images = list(dataset.splits["train"])
    labelled = [index for index, image in enumerate(images) if len(image.labels)]
    spoilt = {}
    for index, kind in zip(rng.choice(labelled, round(fraction * len(images)), replace=False), cycle(KINDS)):
        images[index] = spoil(images[index], kind, len(dataset.classes), rng)
        spoilt[images[index].path.name] = kind
    write_yolo_split(out, "train", images, dataset.classes)
    write_yolo_split(out, "val", dataset.splits["val"], dataset.classes)
    return spoilt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--fraction", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--train", nargs="+", default=["model=resnet18", "size=256", "epochs=8"], help="overrides for training"
    )
    arguments = parser.parse_args()

    rows = []
    for seed in arguments.seeds:
        with scratch() as folder:
            spoilt = write_spoilt_set(arguments.root, folder / "set", arguments.fraction, seed)
            data = f"data.root={folder / 'set'}"
            run(*DETECTOR, "train", data, f"out={folder / 'run'}", *arguments.train)
            run(*DETECTOR, "evaluate", data, f"weights={folder / 'run'}", "split=train", f"out={folder / 'scores'}")
            with (folder / "scores/suspects.csv").open(encoding="utf-8", newline="") as file:
                first = {Path(row["image"]).name for row in list(csv.DictReader(file))[: 2 * len(spoilt)]}
        found, total = Counter(kind for name, kind in spoilt.items() if name in first), Counter(spoilt.values())
        by_kind = (f"{found[kind]} of {total[kind]}" for kind in KINDS)
        rows.append((seed, *by_kind, f"{found.total() / total.total():.0%}"))
    print_table(["Seed", *(kind.capitalize() for kind in KINDS), "All"], rows)


if __name__ == "__main__":
    main()
