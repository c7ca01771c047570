"""What a detector can be given: pictures in memory, files, folders, globs, videos, cameras and streams."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL.Image import Image

from detector.console import warn
from detector.errors import UserError
from detector.inference import listing
from detector.media.images import as_rgb, read_image, swap_red_and_blue
from detector.media.streams import read_live_frames
from detector.media.videos import Frame, frame_count, is_video, read_frames

Picture = str | Path | bytes | np.ndarray | Image | Frame
OnError = Callable[[UserError], None]


def fail(error: UserError) -> None:
    """Handle an unreadable file by raising its error."""
    raise error


def warn_and_skip(error: UserError) -> None:
    """Handle an unreadable file by printing its error and going on."""
    warn(f"{error} Skipped.")


@dataclass(frozen=True)
class Source:
    """Picture and video files in order, or one camera or stream."""

    names: list[str]
    live: bool = False
    every: int = 1  # one frame in so many is read from each video

    def __post_init__(self) -> None:
        if not isinstance(self.every, int) or self.every < 1:
            raise UserError(f"every={self.every} does not work: it is a whole number, 1 for every frame.")

    @classmethod
    def find(cls, source: str | Path | int, every: int = 1) -> "Source":
        """Find what a file, a folder, a glob, a camera's number or a stream's address stands for."""
        name = os.path.expanduser(str(source))
        if os.path.isfile(name):
            return cls([name], every=every)
        if os.path.isdir(name):
            names = listing.in_folder(name)
        elif name.isdecimal() or re.match(r"\w+://|/dev/video\d", name):
            return cls([name], live=True, every=every)
        elif listing.WILDCARD.search(name):
            names = listing.matching(name)
        else:
            raise UserError(f"There is no file or folder {name}. A source may also be a glob, a camera or a stream.")
        if not names:
            raise UserError(f"There are no pictures or videos in {name}. Check the path.")
        return cls(names, every=every)

    @cached_property
    def videos(self) -> frozenset[str]:
        """The names that have frames."""
        return frozenset(name for name in self.names if self.live or is_video(name))

    @cached_property
    def length(self) -> int | None:
        """The number of pictures and frames according to the videos' headers, or None if that is unknown."""
        if self.live:
            return None
        counts = [frame_count(name) for name in self.videos]
        if None in counts:
            return None
        return len(self.names) - len(self.videos) + sum(math.ceil(count / self.every) for count in counts if count)

    def pictures(self, on_error: OnError = fail) -> Iterator[Picture]:
        """Yield the frames of videos, and the paths of pictures, which are left for other threads to decode."""
        read = read_live_frames if self.live else read_frames
        for name in self.names:
            if name not in self.videos:
                yield name
                continue
            try:
                yield from read(name, self.every)
            except UserError as error:
                on_error(error)


def decoded(picture: Picture, long_side: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Return a picture's [H, W, 3] RGB uint8 pixels, and its width and height.

    Args:
        picture: a path, the content of an image file, an array, a PIL image or a frame.
        long_side: lets a JPEG be decoded at a smaller scale, if its long side stays at least this long. The width
            and height are still those at full scale.
    """
    if isinstance(picture, str | Path | bytes):
        return read_image(picture, long_side)
    if not isinstance(picture, Picture):
        kind = type(picture).__name__
        raise UserError(f"An image is a path, a file's bytes, a NumPy array or a PIL image, not a {kind}.")
    pixels = picture.pixels if isinstance(picture, Frame) else as_rgb(picture)
    return pixels, (pixels.shape[1], pixels.shape[0])


def listed(images: Picture | Iterable[Picture], bgr: bool = False) -> tuple[Iterable[Picture], int | None]:
    """Return one picture or several as an iterable that is safe to read ahead in, and their number if it is known.

    Args:
        images: a picture, or an iterable of pictures.
        bgr: whether the arrays among them are in OpenCV's channel order, and need converting to RGB.
    """
    is_one_array = isinstance(images, np.ndarray) and images.ndim < 4
    if is_one_array or isinstance(images, str | Path | bytes | bytearray | memoryview | Image | Frame):
        images = [images]  # type: ignore[list-item]
    if not isinstance(images, Iterable):
        decoded(images)  # raises the error that explains what a picture is
    if isinstance(images, list | tuple | np.ndarray):
        return (_taken(picture, bgr, copy=False) for picture in images), len(images)
    return (_taken(picture, bgr, copy=True) for picture in images), None  # an iterator may reuse its buffer


def _taken(picture: Picture, bgr: bool, copy: bool) -> Picture:
    if isinstance(picture, bytearray | memoryview):
        return bytes(picture)
    if bgr and isinstance(picture, np.ndarray) and (swapped := swap_red_and_blue(picture)) is not picture:
        return swapped
    if copy and isinstance(picture, np.ndarray | Image):
        return picture.copy()
    if copy and isinstance(picture, Frame):
        return picture._replace(pixels=picture.pixels.copy())
    return picture
