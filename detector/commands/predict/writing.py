"""Write the files of a `predict` run as its results arrive."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from detector.commands.predict.tables import CountsFile, GrowingFile, PredictionsFile
from detector.hardware import cores
from detector.inference.pipeline import MAX_DECODERS, ahead
from detector.inference.result import Result
from detector.inference.sources import Source
from detector.media import recording
from detector.media.images import encode_jpeg
from detector.media.videos import Frame

LabelFormat = Literal["yolo", "voc", "coco", "labelme"]
ENCODER_QUEUE = 2  # frames that wait for the video encoder


class _Rendered(NamedTuple):
    """A result, and whatever is slow to make of it."""

    result: Result
    annotated: np.ndarray | bytes | None  # a frame's RGB pixels, or a picture's JPEG file
    original: Path | bytes | None  # for the data set: a picture's path, or a frame as a JPEG file


class Writer:
    """Writes results under `out`. Leaving its `with` block, by an error too, finishes every file.

    Args:
        out: an empty folder.
        source: where the results come from. Annotated files mirror its subfolders.
        classes: the names of the classes that may be reported.
        pictures: whether to write annotated pictures and videos.
        labels: the format in which `out` becomes a data set of the untouched pictures, or None.
        track: whether the results of videos are tracked.
    """

    def __init__(
        self, out: Path, source: Source, classes: Sequence[str], pictures: bool, labels: LabelFormat | None, track: bool
    ) -> None:
        self.out, self.live, self.pictures = out, source.live, pictures
        # Readers of a data set pass over a hidden folder, and so never take pictures with drawn boxes for the set's.
        self.pictures_folder = ".pictures" if labels else "pictures"
        self.root = os.path.commonpath({os.path.abspath(os.path.dirname(name)) for name in source.names})
        self.predictions = PredictionsFile(out / "predictions.json")
        self.counts = CountsFile(out / "counts.csv", classes, by_frame=bool(source.videos) and not track)
        self._label_of = {name: label for label, name in enumerate(classes)}
        self._video: recording.Mp4Writer | recording.WebmWriter | None = None
        self._video_name: str | None = None
        self._endings = ExitStack()  # runs the last one added first, and all of them even if one fails
        self._dataset = None
        if labels:
            from detector.datasets.writing import DatasetWriter

            self._dataset = self._endings.enter_context(DatasetWriter(labels, out, classes))
        self._endings.callback(self._close_video)
        self._endings.callback(self.counts.finish_video)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._endings.close()

    def write(self, results: Iterable[Result]) -> Iterator[Result]:
        """Yield each result once it is written. Drawing and encoding run on other threads meanwhile."""
        threads = min(cores(), MAX_DECODERS)
        # A live source's frames must not grow old in a queue.
        rendered = ahead(self._render, results, threads, 0 if self.live else threads)
        recorded = ahead(self._record, rendered, 1, 0 if self.live else ENCODER_QUEUE)
        for threaded in (rendered, recorded):
            self._endings.enter_context(closing(threaded))
        for item in recorded:
            self.predictions.add(item.result)
            self.counts.add(item.result)
            if isinstance(item.annotated, bytes):
                GrowingFile(self._free_path(self.pictures_folder, item.result, ".jpg")).append(item.annotated)
            self._add_to_dataset(item)
            yield item.result

    def _render(self, result: Result) -> _Rendered:
        frame = result.picture if isinstance(result.picture, Frame) else None
        annotated: np.ndarray | bytes | None = None
        if self.pictures:
            annotated = result.annotated() if frame else encode_jpeg(result.annotated())
        if self._dataset is None:
            return _Rendered(result, annotated, None)
        original = encode_jpeg(frame.pixels) if frame else Path(str(result.origin))
        return _Rendered(result, annotated, original)

    def _record(self, item: _Rendered) -> _Rendered:
        """Add an annotated frame to its video."""
        result, frame = item.result, item.result.picture
        if isinstance(frame, Frame) and isinstance(item.annotated, np.ndarray):
            if self._video is None or frame.video != self._video_name:
                self._close_video()
                writer = recording.fastest_writer()
                path = self._free_path("videos", result, writer.suffix)
                self._video = writer(path, frame.fps / frame.step, result.size)
                self._video_name = frame.video
            self._video.write(item.annotated)
        return item

    def _close_video(self) -> None:
        if self._video is not None:
            self._video.close()

    def _add_to_dataset(self, item: _Rendered) -> None:
        result, _, original = item
        if self._dataset is None or original is None:
            return
        name = self._name(result)
        if isinstance(result.picture, Frame):
            name = name.with_name(f"{name.stem}_{result.picture.number:06}.jpg")
        labels = np.array([self._label_of[name] for name in result.names], np.int64)
        self._dataset.add(str(name), original, result.size, result.boxes, labels)

    def _name(self, result: Result) -> Path:
        """Return the path of a result's file below the source's folder, or a plain name for a live source."""
        origin = str(result.origin)
        if self.live:
            return Path("camera" if origin.isdecimal() else re.sub(r"\W+", "_", origin)[:100])
        return Path(os.path.relpath(origin, self.root))

    def _free_path(self, folder: str, result: Result, suffix: str) -> Path:
        """Choose the path of an annotated file: a.png gets a.jpg, or a.png.jpg if another picture has taken that."""
        wanted = self.out / folder / self._name(result)
        wanted.parent.mkdir(parents=True, exist_ok=True)
        if not (path := wanted.with_suffix(suffix)).exists():
            return path
        endings = (f".{number}{suffix}" if number else suffix for number in count())
        return next(path for ending in endings if not (path := wanted.with_name(wanted.name + ending)).exists())
