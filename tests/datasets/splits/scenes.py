"""Makes small labelled photos for the tests of splits, and the kinds of copy that real sets hold."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import training_splits
from tests.datasets.sets import write, xml

WIDTH, HEIGHT = 128, 96


class Photo(NamedTuple):
    image: Image.Image
    box: tuple[int, int, int, int]
    name: str = "cat"

    def exposed(self, factor):
        return self._replace(image=ImageEnhance.Brightness(self.image).enhance(factor))

    def mirrored(self):
        x1, y1, x2, y2 = self.box
        return Photo(self.image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), (WIDTH - x2, y1, WIDTH - x1, y2))

    def turned(self):
        x1, y1, x2, y2 = self.box
        return Photo(self.image.transpose(Image.Transpose.ROTATE_90), (y1, WIDTH - x2, y2, WIDTH - x1))

    def cropped(self, left, top):
        """Keep 85% of each side."""
        size = np.array([WIDTH, HEIGHT]) * 85 // 100
        box = (np.reshape(self.box, (2, 2)) - [left, top]).clip([[0], [2]], [size - 2, size])
        width, height = size.tolist()
        return Photo(self.image.crop((left, top, left + width, top + height)), tuple(box.ravel().tolist()))

    def labelled_anew(self):
        return self._replace(box=(2, 2, 30, 30))

    def halved(self):
        return Photo(self.image.reduce(2), tuple(value // 2 for value in self.box))


def photo(seed, scene=None, at=None, side=20):
    """A white square, by default at a random place, before a random background that `scene` can hold fixed."""
    colours = np.random.default_rng([1, seed if scene is None else scene]).integers(0, 180, (9, 12, 3), np.uint8)
    image = Image.fromarray(colours).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    x, y = at or np.random.default_rng([2, seed]).integers(0, [WIDTH - side, HEIGHT - side]).tolist()
    image.paste("white", box := (x, y, x + side, y + side))
    return Photo(image, box)


def files(photos, quality=90):
    """The images and VOC labels for a mapping from stems to photos."""
    written = {}
    for stem, (image, box, name) in photos.items():
        image.save(content := io.BytesIO(), "JPEG", quality=quality)
        written |= {f"{stem}.jpg": content.getvalue(), f"{stem}.xml": xml([(name, *box)], image.size)}
    return written


def stems(records):
    return [record.path.stem for record in records]


def split(root, content, **keys):
    """The stems of the training images and of the validation images."""
    source = DataSource(write(root, content), **keys)
    return tuple(map(stems, training_splits(read_dataset(source), source)))
