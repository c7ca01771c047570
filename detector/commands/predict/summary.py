"""What `predict` prints at its end."""

import time
from collections import Counter

from detector.console import say, warn
from detector.errors import UserError, some
from detector.inference.result import Result
from detector.inference.sources import warn_and_skip
from detector.media.videos import Frame

NAMED_CLASSES = 10


class Summary:
    """Counts a run's pictures and frames.

    Args:
        conf: the run's score threshold.
        max_det: the number of boxes at which a picture's list was cut off, or None if that cannot be told.
    """

    def __init__(self, conf: float, max_det: int | None) -> None:
        self.conf, self.max_det, self.started = conf, max_det, time.perf_counter()
        self.pictures = self.frames = self.skipped = self.cut_off = 0

    @property
    def total(self) -> int:
        """The number of results so far."""
        return self.pictures + self.frames

    def add(self, result: Result) -> None:
        """Count a result."""
        if isinstance(result.picture, Frame):
            self.frames += 1
        else:
            self.pictures += 1
        if len(result) == self.max_det:
            self.cut_off += 1

    def skip(self, error: UserError) -> None:
        """Name and count a file that cannot be read."""
        self.skipped += 1
        warn_and_skip(error)

    def report(self, found: Counter[str], tracked: bool) -> None:
        """Print the closing lines. `found` counts each class's boxes, or if they were `tracked`, its objects."""
        parts = [_counted(self.pictures, "picture"), _counted(self.frames, "frame")]
        where = " and ".join(part for part in parts if part)
        if self.total > 1:
            where += f" ({self.total / (time.perf_counter() - self.started):.1f} a second)"
        if not found:
            say(f"Found nothing above conf={self.conf:.3g} in {where}.")
        elif not self.frames:
            say(f"Found {_listed(found)} in {where}.")
        elif tracked:
            say(f"Found {_counted(found.total(), 'distinct object')} in {where}: {_listed(found)}.")
        else:
            say(f"Found {_counted(found.total(), 'box', 'boxes')} of {_names(found)} in {where}.")
            say("An object has a box in every frame that shows it. track=true counts each object once.")
        if self.skipped:
            warn(f"{self.skipped:,} of the files could not be read; they are named above.")
        if self.cut_off:
            warn(f"{self.cut_off:,} of the pictures reached max_det={self.max_det}. Raise it to see every box.")


def _counted(count: int, noun: str, plural: str | None = None) -> str:
    if count == 0:
        return ""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def _names(found: Counter[str]) -> str:
    return some([name for name, _ in found.most_common()], NAMED_CLASSES)


def _listed(found: Counter[str]) -> str:
    text = ", ".join(f"{count:,} {name}" for name, count in found.most_common(NAMED_CLASSES))
    others = sum(count for _, count in found.most_common()[NAMED_CLASSES:])
    return f"{text} and {others:,} more" if others else text
