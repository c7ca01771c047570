"""A small made-up data set of coloured shapes, for trying the whole job with no download."""

import random
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageDraw

CLASSES = ("circle", "square", "triangle")


def write_shapes(root: Path, splits: Mapping[str, int], side: int = 256) -> None:
    """Write a YOLO data set. A shape's colour says nothing of its class.

    Args:
        root: the folder to write into.
        splits: the number of pictures in each split.
        side: the pictures' width and height, in pixels.
    """
    for split, count in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        for name in (f"{split}_{number}" for number in range(count)):
            picture, rows = _scene(random.Random(name), side)
            picture.save(root / "images" / split / f"{name}.jpg", quality=92)
            (root / "labels" / split / f"{name}.txt").write_text(rows)
    paths = "".join(f"{split}: images/{split}\n" for split in splits)
    (root / "data.yaml").write_text(f"{paths}names: [{', '.join(CLASSES)}]\n")


def _scene(rng: random.Random, side: int) -> tuple[Image.Image, str]:
    """Draw one to four shapes, each in its own quarter of a dark picture. Also return their YOLO rows."""
    blur = Image.frombytes("RGB", (4, 4), bytes(rng.randrange(90) for _ in range(48)))
    picture, half, rows = blur.resize((side, side), Image.Resampling.BICUBIC), side // 2, ""
    pen = ImageDraw.Draw(picture)
    for quarter in rng.sample(range(4), rng.randint(1, 4)):
        label, size = rng.randrange(len(CLASSES)), rng.randint(side // 7, half - 4)
        x, y = (offset * half + rng.randint(0, half - size) for offset in divmod(quarter, 2))
        right, bottom, colour = x + size - 1, y + size - 1, tuple(rng.randint(110, 255) for _ in range(3))
        if CLASSES[label] == "triangle":
            pen.polygon([(x, bottom), (right, bottom), (rng.randint(x, right), y)], colour)
        else:
            (pen.ellipse if CLASSES[label] == "circle" else pen.rectangle)((x, y, right, bottom), colour)
        rows += f"{label} {(x + size / 2) / side} {(y + size / 2) / side} {size / side} {size / side}\n"
    return picture, rows
