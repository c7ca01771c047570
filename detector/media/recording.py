"""Encode frames as a video that browsers play."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from detector.errors import UserError
from detector.media.resizing import resize
from detector.media.videos import silence_opencv, stored_frames

# Of the codecs that browsers play, OpenCV's packages can encode VP8 and VP9, and VP8 is several times faster.
CODEC, SUFFIX = "VP80", ".webm"
STDERR = 2


class VideoWriter:
    """Writes a WebM file without sound. It plays up to its last whole frames even if it is never closed.

    Args:
        path: the file, with the suffix `SUFFIX`.
        fps: frames a second.
        size: width and height in pixels. Frames of another size are resized.
    """

    def __init__(self, path: Path, fps: float, size: tuple[int, int]) -> None:
        self.path, self.size, self.written = path, size, 0
        silence_opencv()
        with _without_stderr():  # OpenCV prints that WebM has no tag for the codec, which it does not need
            codec = cv2.VideoWriter.fourcc(*CODEC)
            self._writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, codec, fps, size)
        if not self._writer.isOpened():
            raise UserError(f"Cannot write the video {path}. pictures=false does without it.")

    def write(self, pixels: np.ndarray) -> None:
        """Add a frame of [H, W, 3] RGB uint8 pixels."""
        bgr = cv2.cvtColor(resize(pixels, *self.size), cv2.COLOR_RGB2BGR)
        self.written += 1
        if self._writer.write(bgr) is False:  # OpenCV 4 returns None, so `close` checks too
            self.close()

    def close(self) -> None:
        """Finish the file, and raise a `UserError` if it does not hold every frame."""
        if not self._writer.isOpened():
            return
        self._writer.release()
        stored = stored_frames(str(self.path))
        if stored < self.written:
            raise UserError(f"Cannot write {self.path} beyond its first {stored:,} frames. Is the disk full?")


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Discard what C code prints to the standard error stream."""
    original = os.dup(STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), STDERR)
        yield
    finally:
        os.dup2(original, STDERR)
        os.close(original)
