"""Where a data set lies and how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from detector.errors import UserError
from detector.files import RUNS


@dataclass(frozen=True)
class DataSource:
    """The `data.*` keys about reading. conf/data/source.yaml explains each."""

    root: Path | None = None
    format: str = "auto"
    train: Path | None = None
    val: Path | None = None
    test: Path | None = None
    names: str | list[str] | None = None
    unlabelled: Literal["auto", "skip", "background"] = "auto"
    val_share: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    train_split: Literal["train", "trainval", "val"] = "train"
    download: Literal["voc"] | None = None

    def keep_clear_of(self, out: Path | None) -> None:
        """Results never go into the data set unless the user puts them there."""
        if out is None and self.root and RUNS.resolve().is_relative_to(self.root.resolve()):
            raise UserError(
                f"Results would go to {RUNS.resolve()}, inside the data set. Choose another folder with out=."
            )

    @property
    def given_splits(self) -> dict[str, Path]:
        return {name: path for name in ("train", "val", "test") if (path := getattr(self, name))}

    @property
    def roots(self) -> list[Path]:
        """The paths in `root`, of which there may be none."""
        return [self.root] if self.root else []
