"""The files of a `predict` run, written as the results arrive."""

import json
import os
import re
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from detector.errors import UserError
from detector.hardware import cores
from detector.inference.labels import voc_label, yolo_label
from detector.inference.pipeline import MAX_DECODERS, ahead
from detector.inference.result import Result
from detector.inference.sources import Frame, Source

LabelFormat = Literal["yolo", "voc"]
JPEG_QUALITY = 90


class Writer:
    """Mirrors the source's folders under `out`, so that files of one name stay apart."""

    def __init__(self, out: Path, source: Source, pictures: bool, labels: LabelFormat | None) -> None:
        self.out, self.live, self.pictures, self.labels = out, source.live, pictures, labels
        self.root = os.path.commonpath({os.path.abspath(os.path.dirname(name)) for name in source.names})
        self.video: cv2.VideoWriter | None = None

    def write(self, results: Iterable[Result]) -> Generator[Result, None, None]:
        """Pass the results through. However this ends, the JSON file is whole and the video plays."""
        threads = min(cores(), MAX_DECODERS)
        drawn = ahead(self._draw, results, threads, 0 if self.live else threads)
        with ExitStack() as stack:
            file = stack.enter_context((self.out / "predictions.json").open("w", encoding="ascii"))
            file.write("[")
            stack.callback(file.write, "\n]\n")
            stack.callback(self._close_video)
            for number, (result, picture) in enumerate(stack.enter_context(closing(drawn))):
                file.write(f"{',' if number else ''}\n{json.dumps(_entry(result))}")
                if picture is not None:
                    self._save_picture(result, picture)
                if self.labels:
                    self._save_label(result)
                yield result

    def _draw(self, result: Result) -> tuple[Result, np.ndarray | None]:
        """The slow part, which other threads do: a frame's BGR pixels, or a picture's JPEG bytes."""
        if not self.pictures:
            return result, None
        pixels = result.annotated()
        return result, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if isinstance(result.picture, Frame) else _jpeg(pixels)

    def _save_picture(self, result: Result, picture: np.ndarray) -> None:
        name = self._name(result)
        if not isinstance(frame := result.picture, Frame):
            self._claim("pictures", name, ".jpg").write_bytes(picture.data)
            return
        if frame.number == 0:
            self._close_video()
            path = self._claim("videos", name, ".mp4")
            self.video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), frame.fps, result.size)
            if not self.video.isOpened():
                raise UserError(f"Cannot write the video {path}. pictures=false does without it.")
        assert self.video is not None
        self.video.write(picture)

    def _close_video(self) -> None:
        if self.video is not None:
            self.video.release()

    def _save_label(self, result: Result) -> None:
        name, picture = self._name(result), Path(str(result.picture if isinstance(result.picture, str | Path) else ""))
        if isinstance(frame := result.picture, Frame):  # a label is of no use without its picture
            name = name / f"{frame.number:06}.jpg"
            (picture := self._claim("labels", name, ".jpg")).write_bytes(_jpeg(frame.pixels).data)
        if self.labels == "voc":
            self._claim("labels", name, ".xml").write_bytes(voc_label(result, picture))
            return
        if not (classes := self.out / "labels" / "classes.txt").exists():
            classes.parent.mkdir(exist_ok=True)
            classes.write_text("".join(f"{name}\n" for name in result.classes), "utf-8")
        self._claim("labels", name, ".txt").write_bytes(yolo_label(result))

    def _name(self, result: Result) -> Path:
        name = _origin(result)
        if self.live:
            return Path("camera" if name.isdecimal() else re.sub(r"\W+", "_", name)[:100])
        return Path(os.path.relpath(name, self.root))

    def _claim(self, folder: str, name: Path, suffix: str) -> Path:
        """A free path for the file that belongs to `name`: a.png gets a.txt, or a.png.txt if a.jpg took that."""
        wanted = self.out / folder / name
        wanted.parent.mkdir(parents=True, exist_ok=True)
        path = wanted.with_suffix(suffix)
        for attempt in count():
            if not path.exists():
                break
            path = wanted.with_name(f"{name.name}{f'.{attempt}' if attempt else ''}{suffix}")
        return path


def _origin(result: Result) -> str:
    return result.picture.video if isinstance(result.picture, Frame) else str(result.picture)


def _entry(result: Result) -> dict[str, object]:
    found = zip(result.boxes.astype(float).round(2).tolist(), result.scores.tolist(), result.names, strict=True)
    detections = [{"box": box, "score": round(score, 5), "name": name} for box, score, name in found]
    frame = {"frame": result.picture.number} if isinstance(result.picture, Frame) else {}
    return {"image": _origin(result), **frame, "detections": detections}


def _jpeg(pixels: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
