"""Decode the frames of video files and animated pictures, and read on after damage."""

import os
import re
import time
from collections import Counter
from collections.abc import Generator, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageSequence

from detector.console import warn
from detector.errors import UserError
from detector.media.containers import breaks_off, is_fragmented, is_shorter_than_announced
from detector.media.images import DECODING_ERRORS, IMAGE_SUFFIXES, as_rgb

COUNTED_SUFFIXES = {".3g2", ".3gp", ".avi", ".f4v", ".m4v", ".mov", ".mp4", ".qt"}  # their headers count every frame
VIDEO_SUFFIXES = COUNTED_SUFFIXES | {
    *(".asf", ".dav", ".divx", ".dv", ".flv", ".mkv", ".mxf", ".ogv", ".webm", ".wmv", ".y4m"),
    *(".m2t", ".m2ts", ".m2v", ".mpeg", ".mpg", ".mts", ".ts", ".vob"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),  # bare streams, as cameras write them
}
ANIMATION_SUFFIXES = {".apng", ".avif", ".gif", ".png", ".tif", ".tiff", ".webp"}  # these may hold several frames
DEFAULT_FPS = 30.0  # for a source that does not say
MAX_FPS = 1000
TIMEOUT_SECONDS = 15  # a silent stream ends instead of hanging
MAX_FAILURES = 2000  # after so many failed reads in a row, a video has ended; each takes microseconds
# The sound of an intact file may outlast its pictures, but by no more than either of these.
MAX_OVERHANG_SECONDS, MAX_OVERHANG_FRACTION = 2, 0.25
RARE = 0.05  # where more of the intervals between frames are long, the frame rate is variable
# With these, stored frames that never appear are taken as damaged. With newer ones, damage shows in `stored_frames`.
OLD_CODECS = {cv2.VideoWriter.fourcc(*code) for code in ("FMP4", "MJPG")}


class Frame(NamedTuple):
    """One picture of a video, a camera or a stream."""

    video: str  # a file, a camera's number or an address
    number: int  # its place in the video, from 0
    fps: float  # the video's frames a second
    pixels: np.ndarray  # [H, W, 3] RGB uint8
    step: int = 1  # one frame in so many is being read


def is_video(name: str) -> bool:
    """Return whether a file is a video, or a picture with several frames such as an animated GIF."""
    suffix = suffix_of(name)
    if suffix in VIDEO_SUFFIXES:
        return True
    if suffix in IMAGE_SUFFIXES and suffix not in ANIMATION_SUFFIXES:
        return False
    try:
        with Image.open(name) as image:
            if not getattr(image, "is_animated", False):
                return False
            size = image.size
            image.seek(1)
            return image.size == size  # a TIFF's smaller second page is a preview
    except DECODING_ERRORS:
        # FFmpeg knows more formats than we have suffixes for. But it would show a text file as a video of its lines.
        return suffix not in {*ANIMATION_SUFFIXES, ".txt"}


def frame_count(name: str) -> int | None:
    """Return the number of frames that a video file announces, which may be rough, or None if it does not say."""
    if suffix_of(name) not in ANIMATION_SUFFIXES:
        return announced_frames(open_capture(name))
    try:
        with Image.open(name) as image:
            return getattr(image, "n_frames", 1)
    except DECODING_ERRORS:
        return None


def read_frames(name: str, every: int = 1) -> Iterator[Frame]:
    """Yield every `every`-th frame of a video file. Frames that were lost to damage are counted in a warning.

    Raises:
        UserError: if the file has no readable frame.
    """
    if suffix_of(name) in ANIMATION_SUFFIXES:
        yield from _animation_frames(name, every)
        return
    reader = FrameReader(name)
    yield from reader.frames(every)
    if lost := reader.lost + _lost_without_failure(reader):
        warn(f"{name} is damaged or was cut short: {lost:,} of its {reader.decoded + lost:,} frames were lost.")
    if breaks_off(name) or (not lost and is_shorter_than_announced(name)):
        warn(f"{name} is damaged or was cut short: any frames after the first {reader.decoded:,} were lost.")


class FrameReader:
    """Reads a file, camera or stream through OpenCV, and keeps the evidence of lost frames."""

    def __init__(self, name: str) -> None:
        self.name, self.capture = name, open_capture(name)
        fps = self.capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= MAX_FPS else DEFAULT_FPS
        self.announced = announced_frames(self.capture)
        self.codec = int(self.capture.get(cv2.CAP_PROP_FOURCC))
        self.decoded = 0
        self.lost = 0  # frames that failed to decode before a later one succeeded
        self.position = -1  # the latest frame's place according to its timestamp
        self.gaps: Counter[int] = Counter()  # how often the timestamps skipped so many frames

    def frames(self, every: int) -> Generator[Frame, None, None]:
        """Yield every `every`-th frame, and close the source at the end."""
        name = public_name(self.name)
        try:
            while self._advance():
                number = self.decoded + self.lost - 1
                if number % every == 0 and (bgr := self.capture.retrieve()[1]) is not None:
                    yield Frame(name, number, self.fps, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), every)
        finally:
            self.capture.release()
        if not self.decoded:
            if os.path.isfile(self.name):
                raise UserError(f"No frame could be read from {name}. It is damaged, cut short, or not a video.")
            what = f"camera {name}" if name.isdecimal() else name
            raise UserError(f"No frame could be read from {what}. Check that a video player can show it.")

    def _advance(self) -> bool:
        """Decode the next intact frame. OpenCV fails alike on a damaged frame and at the end, so ask again."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        failures = 0
        while not self.capture.grab():
            failures += 1
            if failures == MAX_FAILURES or time.monotonic() > deadline:
                return False
        self.decoded += 1
        self.lost += failures
        position = round(self.capture.get(cv2.CAP_PROP_POS_MSEC) * self.fps / 1000)
        if self.decoded > 2 and position > self.position + 1:  # many files begin with a gap, to wait for their sound
            self.gaps[position - self.position - 1] += 1
        self.position = max(position, self.position + 1)
        return True


def open_capture(name: str, decode: bool = True) -> cv2.VideoCapture:
    """Open a file, a camera's number or an address. Without `decode`, reading only steps through the stored frames."""
    silence_opencv()
    if (camera := name.removeprefix("/dev/video")).isdecimal() and not os.path.isfile(name):
        return cv2.VideoCapture(int(camera))
    timeout = 1000 * TIMEOUT_SECONDS
    settings = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout]
    if not decode:
        settings += [cv2.CAP_PROP_FORMAT, -1]
    # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
    return cv2.VideoCapture(os.path.abspath(name) if os.path.isfile(name) else name, cv2.CAP_FFMPEG, settings)


def announced_frames(capture: cv2.VideoCapture) -> int | None:
    """Return the number of frames in a header. Some formats give only a duration, which includes that of the sound."""
    count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    return count if count > 0 else None


def stored_frames(name: str) -> int:
    """Count the frames that a file holds, without decoding them."""
    capture, count = open_capture(name, decode=False), 0
    while capture.grab():
        count += 1
    capture.release()
    return count


def silence_opencv() -> None:
    """Turn off the logs of OpenCV and FFmpeg. We report each failure once, in our own words."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def public_name(name: str) -> str:
    """Return a stream's address without its password or token, fit for messages and results."""
    return re.sub(r"^(\w+://)(?:[^/]*@)?([^?]*).*", r"\1\2", name)


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case."""
    return os.path.splitext(name)[1].lower()


def _lost_without_failure(reader: FrameReader) -> int:
    """Count the frames that FFmpeg passed over in silence, and those that are missing at the end.

    A file with fewer frames than it announces need not be damaged: its frame rate may vary, its sound may last longer,
    or an editor may have hidden some frames. So each loss needs further evidence.
    """
    missing = (reader.announced or 0) - reader.decoded - reader.lost
    if reader.announced is None or missing <= 0:
        return 0
    has_steady_rate = reader.gaps.total() <= max(RARE * reader.decoded, 1)
    skipped = sum(length * count for length, count in reader.gaps.items()) if has_steady_rate else 0
    at_end = reader.announced - 1 - reader.position
    if at_end <= 0 or not _ends_early(reader, at_end):
        at_end = 0
    return min(max(skipped - reader.lost, 0) + at_end, missing)


def _ends_early(reader: FrameReader, shortfall: int) -> bool:
    """Return whether the `shortfall` frames between the last one and the announced end were lost."""
    stored, announced = stored_frames(reader.name), reader.announced or 0
    if suffix_of(reader.name) in COUNTED_SUFFIXES and not is_fragmented(reader.name):
        # An editor that trims a clip without encoding it anew leaves hidden frames in the file.
        return stored < announced or reader.codec in OLD_CODECS
    holds_more = stored > reader.decoded + reader.lost
    overhang = min(MAX_OVERHANG_SECONDS * reader.fps, MAX_OVERHANG_FRACTION * announced)
    return holds_more or is_shorter_than_announced(reader.name) or shortfall > overhang


def _animation_frames(name: str, every: int) -> Iterator[Frame]:
    """Pillow decodes these, so that a frame has the same pixels as the picture would."""
    decoded = 0
    try:
        with Image.open(name) as image:
            image.load()  # a WebP's duration is known only now
            fps = 1000 / milliseconds if (milliseconds := image.info.get("duration")) else DEFAULT_FPS
            for number, page in enumerate(ImageSequence.Iterator(image)):
                if number % every == 0:
                    yield Frame(name, number, min(fps, MAX_FPS), as_rgb(page), every)
                decoded += 1
    except DECODING_ERRORS as error:
        if not decoded:
            raise UserError(f"No frame could be read from {name}. It is damaged or was cut short.") from error
        warn(f"{name} is damaged or was cut short: the frames after the first {decoded:,} were lost.")
