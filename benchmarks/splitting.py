"""The time that holding out whole groups takes, as the data set grows.

  python benchmarks/splitting.py PHOTOS

PHOTOS is a labelled set. Larger sets are made of its images, each cropped at random and saved at 640 x 480.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path

import cv2
from shared import print_table, scratch

from detector.datasets.reading import read_dataset
from detector.datasets.records import Record, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.holdout import hold_out
from detector.datasets.splits.signatures import Signatures
from detector.hardware import cores

SIZE = (640, 480)


def crops(photo: Record, count: int, folder: Path, rng: random.Random) -> list[Record]:
    pixels, made = cv2.imread(str(photo.path)), []
    for _ in range(count):
        left, top = rng.randrange(photo.width // 3), rng.randrange(photo.height // 3)
        path = folder / f"{rng.getrandbits(64):x}.jpg"
        cv2.imwrite(str(path), cv2.resize(pixels[top:, left:], SIZE), [cv2.IMWRITE_JPEG_QUALITY, 85])
        boxes = (photo.boxes - [left, top] * 2).clip(0)
        made.append(replace(photo, path=path, boxes=boxes, width=photo.width - left, height=photo.height - top))
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    photos, rng, rows = list(read_dataset(DataSource(arguments.photos)).splits["train"]), random.Random(0), []
    for count in arguments.images:
        with scratch() as folder:
            chosen = photos[:count]
            made = [crop for photo in chosen for crop in crops(photo, -(-count // len(chosen)), folder, rng)]
            records, start = Records.of(made[:count]), time.perf_counter()
            Signatures.of(records)
            decoded = time.perf_counter()
            held = hold_out(records, 0.1)
            rows.append((f"{count:,}", f"{decoded - start:.1f}", f"{time.perf_counter() - decoded:.1f}", held.sum()))
    print_table(["Images", f"Decoding on {cores()} cores, s", "Grouping, s", "Held out"], rows)


if __name__ == "__main__":
    main()
