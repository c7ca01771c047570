"""Where a data set lies and how to read it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from detector.errors import UserError
from detector.files import RUNS

if TYPE_CHECKING:
    Roots = Path | list[Path] | None
else:
    Roots = Any  # msgspec, which builds this class from a config, cannot convert to that union

_NAME = r"""\s*('[^']*'|"[^"]*"|[^:,]+?)\s*"""
RENAMING = re.compile(f"{_NAME}:{_NAME}(?:,|$)")  # one `old:new` pair; a name with a comma or a colon is in quotes


@dataclass(frozen=True)
class DataSource:
    """The `data.*` keys that say what to read.

    Attributes:
        root: the set's folder, config, label file or zip file. A list of several joins them by class name.
        format: the name of a label format, or "auto" to recognise it.
        train: a folder, a list of images or a label file, in place of the split that is found. Also `val` and `test`.
        names: the class names, or a file that has one on each line, in place of those that are found.
        rename: the new name of each class that gets one. Classes that end up with one name are merged.
        classes: the classes to keep, after renaming, in this order.
        unlabelled: what an image without labels is. "auto" follows the format's convention.
        val_share: the fraction of the training images to hold out where the set has no val split.
        train_split: the split to train on.
        download: a public set to fetch if there is no root.
        inherited: whether `rename` and `classes` come from a run, and so may name classes that this set lacks.
    """

    root: Roots = None
    format: str = "auto"
    train: Path | None = None
    val: Path | None = None
    test: Path | None = None
    names: str | list[str] | None = None
    unlabelled: Literal["auto", "skip", "background"] = "auto"
    val_share: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    train_split: Literal["train", "trainval", "val"] = "train"
    download: Literal["voc"] | None = None
    rename: dict[Any, str | int] | str | None = None
    classes: list[str | int] | None = None
    inherited: bool = False

    def __post_init__(self) -> None:
        written = self.root if isinstance(self.root, list | tuple) else [] if self.root is None else [self.root]
        if not all(isinstance(path, str | os.PathLike) for path in written):
            raise UserError(f"data.root should be a path or a list of paths, and not {self.root}.")
        roots = [Path(os.path.expanduser(path)) for path in written]
        object.__setattr__(self, "root", roots if len(roots) > 1 else next(iter(roots), None))
        if isinstance(self.rename, str):
            object.__setattr__(self, "rename", _parse_renaming(self.rename))

    @property
    def roots(self) -> list[Path]:
        """The paths in `root`, of which there may be none, one or several."""
        if isinstance(self.root, list):
            return self.root
        return [self.root] if self.root else []

    @property
    def given_splits(self) -> dict[str, Path]:
        """The splits that the user gave, each with its path."""
        return {name: path for name in ("train", "val", "test") if (path := getattr(self, name))}

    @property
    def new_names(self) -> dict[str, str]:
        """`rename` with every name as text, since a config reads the name 7 as a number."""
        return {str(old): str(new) for old, new in self.rename.items()} if isinstance(self.rename, dict) else {}

    def keep_clear_of(self, out: Path | None) -> None:
        """Refuse to write results into the data set, unless the user chose that folder as `out`."""
        runs = RUNS.resolve()
        if out is None and any(runs.is_relative_to(root.resolve()) for root in self.roots):
            raise UserError(f"Results would go to {runs}, inside the data set. Choose another folder with out=.")


def _parse_renaming(text: str) -> dict[str, str]:
    """Parse `{old:new,...}`. It arrives as text where its names have letters that Hydra's grammar does not allow."""
    inner = text.strip()[1:-1]
    if text.strip() != f"{{{inner}}}" or RENAMING.sub("", inner).strip():
        # Without quotes, a shell expands the braces into one argument for each pair.
        raise UserError(f"Cannot read data.rename={text}. Write it in quotes, as in 'data.rename={{old:new,a:b}}'.")
    return {_unquoted(old): _unquoted(new) for old, new in RENAMING.findall(inner)}


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] and name[0] in "'\"" else name
