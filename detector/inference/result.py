"""Detections that know their picture."""

from collections import Counter
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from detector.datasets.records import Detections
from detector.inference.sources import Picture, decoded
from detector.media.drawing import draw

NOTEBOOK_SIDE = 1024


@dataclass(frozen=True, repr=False)
class Result(Detections):
    picture: Picture  # as it was given: a path holds no pixels, and is read again for a plot
    size: tuple[int, int]  # width and height as displayed

    def annotated(self) -> np.ndarray:
        """[H, W, 3] RGB: the picture with its boxes, names and scores."""
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        return draw(decoded(self.picture)[0], self.boxes, self.labels, captions)

    def plot(self) -> Image.Image:
        """The annotated picture, to `.save(path)` or `.show()`."""
        return Image.fromarray(self.annotated())

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"<Result {self.size[0]}x{self.size[1]}: {counts or 'nothing found'}>"

    def _repr_jpeg_(self) -> bytes:
        """Notebooks call this."""
        plot, buffer = self.plot(), BytesIO()
        plot.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        plot.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
