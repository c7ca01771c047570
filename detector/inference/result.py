"""Detections that know their picture."""

from collections import Counter
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image

from detector.data.images import as_rgb, read_image
from detector.data.records import Detections
from detector.inference.sources import Frame, Picture

NOTEBOOK_SIDE = 1024


@dataclass(frozen=True, repr=False)
class Result(Detections):
    picture: Picture  # as it was given: a path holds no pixels, and is read again for a plot
    size: tuple[int, int]  # width and height as displayed

    def plot(self) -> Image.Image:
        """The picture with its boxes, names and scores."""
        from detector.inference.drawing import draw

        if isinstance(self.picture, str | Path):
            pixels = read_image(Path(self.picture))[0]
        else:
            pixels = self.picture.pixels if isinstance(self.picture, Frame) else as_rgb(self.picture)
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        return Image.fromarray(draw(pixels, self.boxes, self.labels, captions))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"<Result {self.size[0]}x{self.size[1]}: {counts or 'nothing found'}>"

    def _repr_jpeg_(self) -> bytes:
        """Notebooks call this."""
        plot, buffer = self.plot(), BytesIO()
        plot.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        plot.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
