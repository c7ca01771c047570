"""What a label format has to provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detector.datasets.labels import Labelling
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.datasets.records import Record


class LabelWriter:
    """Writes the labels of a new data set. `DatasetWriter` puts the pictures in place and calls this.

    Throughout, `split` is "" for a set that has no splits.

    Args:
        folder: the set's root.
        classes: the class names, which a record's labels index.
    """

    keeps_ignored = True  # whether the format can mark difficult objects and crowds

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes

    def image_folder(self, split: str) -> Path:
        """The folder for a split's pictures."""
        return self.folder / "images" / split

    def add(self, record: Record, split: str) -> None:
        """Write or remember the labels of one picture, which is already at `record.path`."""
        raise NotImplementedError

    def finish(self, splits: Sequence[str]) -> None:
        """Write the files that describe the whole set."""

    @staticmethod
    def write(path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))  # a picture's name need not be valid text


@dataclass(frozen=True)
class Format:
    """A label format. A module in this package adds one by assigning it to `FORMAT`.

    Attributes:
        name: the value of `data.format`, and of `labels` if the format can be written.
        title: the name in messages.
        find: returns one label file of this format in a set, or None.
        read: parses a set's labels, usually through `layout.per_image` or `layout.per_set`. The boxes are then
            checked against the images in the same way for every format.
        unlabelled: what an image without labels is by the format's convention.
        opens: whether a file that is given as `data.root` or as a split is of this format.
        find_trace: like `find`, for weaker evidence, which counts only if no format finds a label file.
        preference: where a set holds the same labels in several formats, the highest is read.
        writer: writes the format, if it can be written.
    """

    name: str
    title: str
    find: Callable[[Tree], str | None]
    read: Callable[[Request], Labelling]
    unlabelled: Literal["skip", "background"]
    opens: Callable[[str], bool] = lambda path: False
    find_trace: Callable[[Tree], str | None] = lambda tree: None
    preference: int = 0
    writer: type[LabelWriter] | None = None
