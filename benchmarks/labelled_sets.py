"""Writing the altered data sets that the benchmarks on splits and labels train on."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from detector.datasets.records import Record


def write_yolo_split(root: Path, split: str, images: Iterable[Record], classes: Sequence[str]) -> None:
    """Copy the images into `root/split`, each with a YOLO label file beside it."""
    (root / split).mkdir(parents=True)
    (root / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
    for image in images:
        corners = image.boxes / ([image.width, image.height] * 2)
        lines = (
            f"{label} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"
            for label, (x1, y1, x2, y2) in zip(image.labels, corners.tolist(), strict=True)
        )
        shutil.copyfile(image.path, root / split / image.path.name)
        (root / split / f"{image.path.stem}.txt").write_text("".join(lines))
