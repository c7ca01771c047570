"""What `source=` can name: a picture, a folder, a glob, a video, a camera or a stream."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL.Image import Image

from detector.console import warn
from detector.errors import UserError
from detector.media.images import IMAGE_SUFFIXES, as_rgb, read_image

VIDEO_SUFFIXES = {".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}
DEFAULT_FPS = 30.0  # for a camera or stream that does not say
TIMEOUT_MS = 15_000  # a silent stream ends instead of hanging


class Frame(NamedTuple):
    video: str  # a file, a camera's number or an address
    number: int  # from 0
    fps: float
    pixels: np.ndarray  # [H, W, 3] RGB


Picture = str | Path | np.ndarray | Image | Frame
OnError = Callable[[UserError], None]


def fail(error: UserError) -> None:
    raise error


def warn_and_skip(error: UserError) -> None:
    warn(f"{error} Skipped.")


@dataclass(frozen=True)
class Source:
    """Picture and video files in order, or one camera or stream."""

    names: list[str]
    live: bool = False

    @classmethod
    def find(cls, source: str | Path | int) -> "Source":
        name = os.path.expanduser(str(source))
        if os.path.isfile(name):
            return cls([name])
        if os.path.isdir(name):
            files = _walk(name)
        elif name.isdecimal() or re.match(r"\w+://|/dev/video\d", name):
            return cls([name], live=True)
        elif not re.search(r"[*?[]", name):
            raise UserError(f"There is no file or folder {name}. A source may also be a glob, a camera or a stream.")
        else:
            files = glob.iglob(name, recursive=True)
        if not (names := sorted(file for file in files if _suffix(file) in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES})):
            raise UserError(f"There are no pictures or videos in {name}. Check the path.")
        return cls(names)

    def is_video(self, name: str) -> bool:
        return self.live or _suffix(name) in VIDEO_SUFFIXES

    @cached_property
    def length(self) -> int | None:
        """The number of pictures and frames, as far as the videos' headers know; None for a live source."""
        if self.live:
            return None
        return sum(_frame_count(name) if self.is_video(name) else 1 for name in self.names)

    def pictures(self, on_error: OnError = fail) -> Iterator[Picture]:
        """Paths of pictures, which are left for other threads to decode, and frames."""
        for name in self.names:
            if self.is_video(name):
                yield from _frames(name, on_error)
            else:
                yield name


def decoded(picture: Picture, long_side: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """RGB pixels, which for a file may be shrunk as far as `long_side`, and the full width and height."""
    if isinstance(picture, str | Path):
        return read_image(picture, long_side)
    if not isinstance(picture, Picture):
        raise UserError(f"An image is a path, an RGB NumPy array or a PIL image, not a {type(picture).__name__}.")
    pixels = picture.pixels if isinstance(picture, Frame) else as_rgb(picture)
    return pixels, (pixels.shape[1], pixels.shape[0])


def listed(images: Picture | Iterable[Picture]) -> tuple[Iterable[Picture], int | None]:
    """One picture or several as several, with their number if it is known."""
    if isinstance(images, str | Path | Image | Frame) or (isinstance(images, np.ndarray) and images.ndim < 4):
        return [images], 1
    return images, len(images) if isinstance(images, Sized) else None


def public_name(name: str) -> str:
    """A stream's address without its password or token, fit for messages and results."""
    return re.sub(r"^(\w+://)(?:[^/]*@)?([^?]*).*", r"\1\2", name)


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _walk(root: str) -> Iterator[str]:
    """Every file below `root` that is not hidden. Strings, since paths cost memory in a large folder."""
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.join(folder, name) for name in files if not name.startswith("."))


def _open(name: str) -> cv2.VideoCapture:
    # A failure is reported once, in our words.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if name.removeprefix("/dev/video").isdecimal():
        return cv2.VideoCapture(int(name.removeprefix("/dev/video")))
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
    return cv2.VideoCapture(name, cv2.CAP_FFMPEG, timeouts)


def _frame_count(name: str) -> int:
    return max(int(_open(name).get(cv2.CAP_PROP_FRAME_COUNT)), 0)


def _frames(name: str, on_error: OnError) -> Iterator[Frame]:
    capture = _open(name)
    fps = rate if 0 < (rate := capture.get(cv2.CAP_PROP_FPS)) <= 1000 else DEFAULT_FPS
    try:
        for number in count():
            arrived, pixels = capture.read()
            if not arrived:
                break
            yield Frame(public_name(name), number, fps, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()
    if number == 0:
        what = f"camera {name}" if name.isdecimal() else public_name(name)
        on_error(UserError(f"No frame could be read from {what}. Check that a video player can show it."))
