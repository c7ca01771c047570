"""Encode frames as a video that browsers play.

OpenCV's packages have no H.264 encoder. PyAV's have x264, which is faster than VP8 and makes smaller files, but is
under the GPL. So PyAV is optional, and it is used if it is installed.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from detector.errors import UserError
from detector.media.resizing import resize
from detector.media.videos import silence_opencv, stored_frames

STDERR = 2
BT601 = 6  # FFmpeg's number for the colour space that OpenCV converts to
KEYFRAME_SECONDS = 2
WEBP_QUALITY = 75
WEBP_HEADER_BYTES = 20  # those of the RIFF file and of its one chunk, which is the VP8 frame


class WebmWriter:
    """Writes VP8 in a WebM file, without sound. The file plays as far as it goes even if it is never closed.

    OpenCV's VP8 encoder has no setting for speed, and takes longer than detecting. A lossy WebP picture is a VP8
    keyframe, and Pillow encodes one three times as fast. So OpenCV only puts those into the file.

    Args:
        path: the file, whose name ends in `suffix`.
        fps: frames a second.
        size: width and height in pixels. Frames of another size are resized.
    """

    suffix = ".webm"

    def __init__(self, path: Path, fps: float, size: tuple[int, int]) -> None:
        width, height = (max(side - side % 2, 2) for side in size)  # OpenCV writes even sides into the header
        self.path, self.size, self._written = path, (width, height), 0
        silence_opencv()
        with _without_stderr():  # OpenCV prints that WebM has no tag for the codec, which it does not need
            codec, encoded_already = cv2.VideoWriter.fourcc(*"VP80"), [cv2.VIDEOWRITER_PROP_RAW_VIDEO, 1]
            self._writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, codec, fps, self.size, encoded_already)
        if not self._writer.isOpened():
            raise UserError(f"Cannot write the video {path}. pictures=false does without it.")
        self._writer.set(cv2.VIDEOWRITER_PROP_KEY_FLAG, 1)

    def write(self, pixels: np.ndarray) -> None:
        """Add a frame of [H, W, 3] RGB uint8 pixels."""
        webp = io.BytesIO()
        Image.fromarray(resize(pixels, *self.size)).save(webp, "WEBP", quality=WEBP_QUALITY, method=0)  # the fastest
        keyframe = np.frombuffer(webp.getvalue(), np.uint8, offset=WEBP_HEADER_BYTES)
        self._written += 1
        if self._writer.write(keyframe[None]) is False:  # OpenCV 4 returns None, so `close` checks too
            self.close()

    def close(self) -> None:
        """Finish the file, and raise a `UserError` if it does not hold every frame."""
        if not self._writer.isOpened():
            return
        self._writer.release()
        stored = stored_frames(str(self.path))
        if stored < self._written:
            raise UserError(f"Cannot write {self.path} beyond its first {stored:,} frames. Is the disk full?")


class Mp4Writer:
    """Writes H.264 in an MP4 file through PyAV. Its arguments and methods are those of `WebmWriter`."""

    suffix = ".mp4"

    def __init__(self, path: Path, fps: float, size: tuple[int, int]) -> None:
        import av

        self.path, self.size, self._is_open = path, size, True
        # A file in fragments needs no index at its end, so it plays even if the run is killed or the disk fills up.
        layout = {"movflags": "empty_moov+default_base_moof", "frag_duration": "250000"}  # in microseconds
        self._container = av.open(str(path.absolute()), "w", options=layout)
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "25"})
        encoder = self._stream.codec_context
        encoder.width, encoder.height = (side + side % 2 for side in size)  # H.264 needs even sides
        encoder.colorspace = BT601
        encoder.gop_size = max(round(KEYFRAME_SECONDS * fps), 1)

    def write(self, pixels: np.ndarray) -> None:
        """Add a frame of [H, W, 3] RGB uint8 pixels."""
        import av

        width, height = self.size
        even = cv2.copyMakeBorder(resize(pixels, width, height), 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        planes = np.asarray(cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420), np.uint8)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        if self._is_open:
            with self._explained():
                self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Finish the file, and raise a `UserError` if that fails."""
        if self._is_open:
            with self._explained():
                self._container.mux(self._stream.encode())  # the frames that the encoder still holds
                self._container.close()
            self._is_open = False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            self._is_open = False
            with suppress(av.FFmpegError):
                self._container.close()
            raise UserError(f"Cannot write {self.path}: {error.strerror}. It keeps the earlier frames.") from error


def fastest_writer() -> type[Mp4Writer | WebmWriter]:
    """Return the class that writes videos the fastest with the packages that are installed."""
    return Mp4Writer if find_spec("av") else WebmWriter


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
