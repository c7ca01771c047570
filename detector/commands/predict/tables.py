"""predictions.json and counts.csv. They grow with each result, and are whole after each, however the run ends."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from detector.errors import UserError
from detector.inference.result import Result
from detector.media.videos import Frame
from detector.report.spreadsheet import inert


class GrowingFile:
    """A file that is created with its first part, and that ends with `footer` after every part."""

    def __init__(self, path: Path, footer: bytes = b"") -> None:
        self.path, self.footer = path, footer
        self.length = 0  # of the parts so far, without the footer

    def append(self, part: bytes) -> None:
        """Add a part whole or not at all."""
        try:
            self._write_at_end(part + self.footer)
        except OSError as error:
            if self.length:
                self._write_at_end(self.footer)  # this fits, since it was there before
            else:
                self.path.unlink(missing_ok=True)
            raise UserError(f"Cannot write {self.path}: {error.strerror}. It keeps the earlier results.") from error
        self.length += len(part)

    def _write_at_end(self, content: bytes) -> None:
        with self.path.open("r+b" if self.length else "wb") as file:
            file.seek(self.length)
            file.write(content)
            file.truncate()


class PredictionsFile:
    """A JSON list with one entry for each result."""

    def __init__(self, path: Path) -> None:
        self._file = GrowingFile(path, footer=b"\n]\n")

    def add(self, result: Result) -> None:
        """Add a result's entry."""
        separator = ",\n" if self._file.length else "[\n"
        self._file.append((separator + result.to_json()).encode())


class CountsFile:
    """A table with a column for each class, and a row for each picture, untracked frame or tracked video.

    Args:
        path: the CSV file.
        classes: the names of the classes that may be reported.
        by_frame: whether there are untracked videos, whose rows need a column for the frame's number.
    """

    def __init__(self, path: Path, classes: Sequence[str], by_frame: bool) -> None:
        self.classes, self.by_frame = classes, by_frame
        self.totals: Counter[str] = Counter()  # the sum of the rows
        self._file = GrowingFile(path)
        self._video: str | None = None  # the tracked video whose row is still to come
        self._votes: dict[int, dict[str, float]] = {}  # for each of its objects, the summed score of each class

    def add(self, result: Result) -> None:
        """Count a result's boxes or, if it is tracked, its objects."""
        if result.origin != self._video:
            self.finish_video()
        if result.tracks is None:
            frame = result.picture.number if isinstance(result.picture, Frame) else None
            self._add_row(result.origin, frame, result.names)
            return
        self._video = result.origin
        for track, name, score in zip(result.tracks.tolist(), result.names, result.scores.tolist(), strict=True):
            self._votes.setdefault(track, defaultdict(float))[name] += score

    def finish_video(self) -> None:
        """Write the row of the tracked video. An object counts for the class that it scored most for."""
        video, objects = self._video, self._votes.values()
        self._video, self._votes = None, {}
        if video is not None:
            self._add_row(video, None, (max(votes, key=votes.__getitem__) for votes in objects))

    def _add_row(self, image: str | None, frame: int | None, names: Iterable[str]) -> None:
        counts = Counter(names)
        if not self._file.length:
            self._write("image", "frame", map(inert, self.classes))
        self._write(inert(image), frame, (counts[name] for name in self.classes))
        self.totals += counts

    def _write(self, image: str, frame: object, cells: Iterable[object]) -> None:
        text = io.StringIO()
        csv.writer(text).writerow([image, frame, *cells] if self.by_frame else [image, *cells])
        self._file.append(text.getvalue().encode(errors="backslashreplace"))  # a file's name need not be Unicode
