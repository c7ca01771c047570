"""The one check that every box goes through, whatever its format."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from detector.datasets.formats.sheet import Sheet
from detector.datasets.problems import Problems
from detector.datasets.records import Records
from detector.datasets.tree import name_of
from detector.errors import UserError

ROUNDING = 2  # pixels: a box that hangs over by no more is clipped without a word
FAR = 0.1  # of a side: many boxes that hang over by more were not written in this format's coordinates


def checked_records(sheets: Sequence[Sheet], sizes: np.ndarray, classes: Sequence[str], problems: Problems) -> Records:
    """Order corners, clip overhangs, and drop repeated and empty boxes. Refuses a set in which most are wrong.

    Args:
        sizes: [I, 2] width and height of each sheet's image as displayed.
    """
    owners = np.repeat(np.arange(len(sheets)), [len(sheet.names) for sheet in sheets])
    index = {name: label for label, name in enumerate(classes)}
    labels = np.fromiter((index.get(name, -1) for name in chain.from_iterable(s.names for s in sheets)), np.int64)
    ignore = np.frombuffer(b"".join(sheet.ignore for sheet in sheets), bool)
    corners = np.frombuffer(b"".join(sheet.corners for sheet in sheets)).reshape(-1, 4).clip(-1e9, 1e9)
    fractions = np.array([sheet.fractions for sheet in sheets])[owners]
    limits = np.tile(sizes.astype(np.float32), 2)[owners]

    def report(what: str, rows: np.ndarray) -> None:
        for sheet in map(sheets.__getitem__, owners[rows]):
            problems.add(what, sheet.file, "" if sheet.id is None else f"({name_of(sheet.image)})")

    def refuse_if(rows: np.ndarray, share: float, cause: str) -> None:
        if rows.sum() > max(share * len(rows), 2):
            first = sheets[owners[rows][0]].file
            raise UserError(f"{rows.sum():,} of {len(rows):,} boxes, as in {first}, {cause}")

    tiny = ~fractions & _look_like_fractions(corners)
    refuse_if(tiny, 0.5, "are fractions of the image, where this format has pixels. Convert them.")
    corners[fractions] *= limits[fractions]
    ordered = np.hstack([np.minimum(corners[:, :2], corners[:, 2:]), np.maximum(corners[:, :2], corners[:, 2:])])
    boxes = ordered.clip(0, limits).astype(np.float32)
    overhang = np.abs(ordered - boxes)
    way_out = "Check the order of the four numbers, and that the images were not resized after labelling."
    refuse_if((overhang > FAR * limits + ROUNDING).any(axis=1), 1 / 3, f"reach far outside their images. {way_out}")

    keep = (boxes[:, 2:] - boxes[:, :2] > 1e-3).all(axis=1) & ~tiny
    report("Box skipped: it has no area inside the image", ~keep & ~np.isnan(corners).any(axis=1))
    if (~keep).sum() > max(len(keep) / 2, 1):
        raise problems.refusal(f"{(~keep).sum():,} of {len(keep):,} boxes cannot be used. Mend the labels.", "Box skip")
    report("Box clipped: it reaches outside the image", keep & (overhang > ROUNDING).any(axis=1))
    repeated = keep & _repeats(owners, labels * 2 + ignore, boxes)
    report("Box written twice, counted once", repeated)
    keep &= ~repeated
    return Records(
        np.array([sheet.image for sheet in sheets]),
        np.arange(len(sheets)),
        sizes,
        np.concatenate([[0], np.bincount(owners[keep], minlength=len(sheets)).cumsum()]),
        boxes[keep],
        labels[keep],
        ignore[keep],
    )


def all_unreadable(sheet: Sheet) -> bool:
    """Whether an image has boxes, and none that can be read. It then shows objects, and must not be a background."""
    corners = np.array(sheet.corners).reshape(-1, 4).clip(-1e9, 1e9)
    unreadable = np.isnan(corners).any(axis=1) | (_look_like_fractions(corners) & (not sheet.fractions))
    return bool(sheet.names) and bool(unreadable.all())


def _look_like_fractions(corners: np.ndarray) -> np.ndarray:
    return (np.abs(corners) <= 1.5).all(axis=1) & (corners % 1 != 0).any(axis=1)


def _repeats(owners: np.ndarray, kinds: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[N] bool: the rows that equal an earlier row of the same image."""
    rows = np.column_stack([owners.astype(">u4").view(np.int32), kinds.astype(np.int32), boxes.view(np.int32)])
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(rows.view("V24"), return_index=True)[1]] = False  # big-endian owners come already sorted
    return repeated
