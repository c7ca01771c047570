"""Write a YOLO data set with a dozen classes of small objects: letters and digits of any colour, on photos.

python benchmarks/glyphs.py VOCdevkit/VOC2007/JPEGImages data/glyphs
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

GLYPHS = "AEHKMRS23478"
SIDE = 320
SPLITS = {"train": 1000, "val": 100, "test": 200}


def scene(photo: Path, rng: random.Random) -> tuple[Image.Image, str]:
    """Draw a few glyphs on a photo, each in its own cell of a 5x5 grid. Return it with its YOLO label file's text."""
    picture, rows = ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE)), ""
    cell = SIDE // 5
    for cell_index in rng.sample(range(25), rng.randint(3, 9)):
        label, stamp = rng.randrange(len(GLYPHS)), Image.new("RGBA", (cell, cell))
        colour, font = tuple(rng.randint(90, 255) for _ in range(3)), ImageFont.load_default(rng.randint(16, 44))
        ImageDraw.Draw(stamp).text(
            (cell / 2,) * 2, GLYPHS[label], colour, font, "mm", stroke_width=1, stroke_fill="black"
        )
        stamp = stamp.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC)
        stamp = stamp.crop(stamp.getchannel("A").point(lambda alpha: alpha > 64).getbbox())
        w, h = stamp.size
        x, y = cell_index % 5 * cell + rng.randint(0, cell - w), cell_index // 5 * cell + rng.randint(0, cell - h)
        picture.paste(stamp, (x, y), stamp)
        rows += f"{label} {(x + w / 2) / SIDE} {(y + h / 2) / SIDE} {w / SIDE} {h / SIDE}\n"
    return picture, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help=f"a folder of at least {sum(SPLITS.values())} JPEG files")
    parser.add_argument("out", type=Path)
    options, rng = parser.parse_args(), random.Random(0)
    photos = iter(sorted(options.photos.glob("*.jpg")))
    for split, count in SPLITS.items():
        for kind in ("images", "labels"):
            (options.out / kind / split).mkdir(parents=True)
        for number in range(count):
            picture, rows = scene(next(photos), rng)
            picture.save(options.out / "images" / split / f"{split}_{number}.jpg", quality=90)
            (options.out / "labels" / split / f"{split}_{number}.txt").write_text(rows)
    paths = "".join(f"{split}: images/{split}\n" for split in SPLITS)
    (options.out / "data.yaml").write_text(f"{paths}names: {list(GLYPHS)}\n")


if __name__ == "__main__":
    main()
