"""The detections in one picture, with what applications do with them."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from detector.datasets.records import Detections
from detector.errors import UserError
from detector.inference.sources import Picture, decoded
from detector.media.drawing import draw
from detector.media.videos import Frame

if TYPE_CHECKING:
    import supervision
    from numpy.typing import ArrayLike

NOTEBOOK_SIDE = 1024


@dataclass(frozen=True, repr=False)
class Result(Detections):
    """What a detector found in a picture, the best first.

    Attributes:
        boxes: [N, 4] x1, y1, x2, y2 in pixels of the picture as displayed.
        scores: [N] from 0 to 1.
        labels: [N] indices into `classes`. `names` gives them as strings.
        picture: the picture as it was given, or a video's `Frame`. A path is read again for plots and crops.
        size: the picture's width and height as displayed.
        tracks: [N] the id of each object within its video, or None without tracking.
        trails: with tracking, the [K, 2] xy centres of each object in the latest frames.
    """

    picture: Picture
    size: tuple[int, int]
    tracks: np.ndarray | None = None
    trails: tuple[np.ndarray, ...] = ()

    def __getitem__(self, index: int | slice | ArrayLike) -> Result:
        """Select detections by a boolean mask, by indices or by a slice, as in `found[found.scores > 0.5]`."""
        rows = np.atleast_1d(np.arange(len(self))[index])  # type: ignore[index]
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            tracks=None if self.tracks is None else self.tracks[rows],
            trails=tuple(self.trails[row] for row in rows) if self.trails else (),
        )

    @property
    def origin(self) -> str | None:
        """The path of the picture or the name of its video, or None for a picture in memory."""
        if isinstance(self.picture, Frame):
            return self.picture.video
        return str(self.picture) if isinstance(self.picture, str | Path) else None

    def crops(self) -> list[np.ndarray]:
        """Cut each box out of the picture, as [H, W, 3] RGB uint8 pixels. Corners are rounded outwards."""
        if not len(self):
            return []
        pixels, _ = decoded(self.picture)
        corners = np.hstack([np.floor(self.boxes[:, :2]), np.ceil(self.boxes[:, 2:])]).astype(int)
        return [pixels[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in corners]

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, in the form of an entry of predictions.json."""
        boxes = self.boxes.astype(float).round(2).tolist()
        detections = [
            {"box": box, "score": round(score, 5), "name": name}
            for box, score, name in zip(boxes, self.scores.tolist(), self.names, strict=True)
        ]
        if self.tracks is not None:
            for detection, track in zip(detections, self.tracks.tolist(), strict=True):
                detection["track"] = track
        frame = {"frame": self.picture.number} if isinstance(self.picture, Frame) else {}
        return {"image": self.origin, **frame, "detections": detections}

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        return json.dumps(self.to_dict())

    def to_supervision(self) -> supervision.Detections:
        """Convert to the supervision library's `Detections`, for its zones, lines and annotators."""
        try:
            import supervision
        except ImportError as error:
            raise UserError("This needs the supervision library. Install it with `pip install supervision`.") from error
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def annotated(self) -> np.ndarray:
        """Draw the boxes, names and scores, and any ids and trails, and return [H, W, 3] RGB uint8 pixels."""
        pixels, _ = decoded(self.picture)
        if self.tracks is None:
            captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
            return draw(pixels, self.boxes, self.labels, captions)
        captions = [f"#{track} {name}" for track, name in zip(self.tracks, self.names, strict=True)]
        return draw(pixels, self.boxes, self.tracks, captions, self.trails)  # each object in a colour of its own

    def plot(self) -> Image.Image:
        """Return the annotated picture as a PIL image, to `.save(path)` or `.show()`."""
        return Image.fromarray(self.annotated())

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"<Result {self.size[0]}x{self.size[1]}: {counts or 'nothing found'}>"

    def _repr_jpeg_(self) -> bytes:
        """Show the annotated picture in a notebook."""
        plot, buffer = self.plot(), BytesIO()
        plot.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        plot.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
