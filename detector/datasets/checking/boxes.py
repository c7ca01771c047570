"""The one check that every box goes through, whatever its format."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from detector.datasets.labels import ImageLabels
from detector.datasets.layout.files import name_of, stem_of
from detector.datasets.problems import Problems
from detector.datasets.records import Records
from detector.errors import UserError

ROUNDING = 2  # pixels: a box that hangs over by no more is clipped silently
FAR = 0.1  # a fraction of a side: many boxes that hang over by more were not written in this format's coordinates


def checked_records(
    images: Sequence[ImageLabels], sizes: np.ndarray, classes: Sequence[str], problems: Problems
) -> Records:
    """Order corners, clip overhangs, and drop repeated and empty boxes. A set in which most are wrong is refused.

    Args:
        images: the labels of I images.
        sizes: [I, 2] width and height of each image as displayed.
        classes: the names that the result's labels index.
        problems: collects the boxes that are clipped or dropped.
    """
    image_of_box = np.repeat(np.arange(len(images)), [len(image.names) for image in images])
    index = {name: label for label, name in enumerate(classes)}
    names = chain.from_iterable(image.names for image in images)
    labels = np.fromiter((index.get(name, -1) for name in names), np.int64)
    ignore = np.frombuffer(b"".join(image.ignore for image in images), bool)
    corners = np.frombuffer(b"".join(image.corners for image in images)).reshape(-1, 4).clip(-1e9, 1e9)
    in_fractions = np.array([image.fractions for image in images])[image_of_box]
    limits = np.tile(sizes.astype(np.float32), 2)[image_of_box]

    def report(what: str, rows: np.ndarray) -> None:
        for at in image_of_box[rows]:
            image = images[at]
            has_own_file = stem_of(image.file) == stem_of(image.image)
            problems.add(what, image.file, "" if has_own_file else f"({name_of(image.image)})")

    def refuse_if_common(rows: np.ndarray, fraction: float, cause: str) -> None:
        if rows.sum() > max(fraction * len(rows), 2):
            first = images[image_of_box[rows][0]].file
            raise UserError(f"{rows.sum():,} of {len(rows):,} boxes, as in {first}, {cause}")

    wrong_unit = ~in_fractions & _look_like_fractions(corners)
    refuse_if_common(wrong_unit, 0.5, "are fractions of the image, where this format has pixels. Convert them.")
    corners[in_fractions] *= limits[in_fractions]
    ordered = np.hstack([np.minimum(corners[:, :2], corners[:, 2:]), np.maximum(corners[:, :2], corners[:, 2:])])
    boxes = ordered.clip(0, limits).astype(np.float32)
    overhang = np.abs(ordered - boxes)
    far_outside = (overhang > FAR * limits + ROUNDING).any(axis=1)
    advice = "Check the order of the four numbers, and that the images were not resized after labelling."
    refuse_if_common(far_outside, 1 / 3, f"reach far outside their images. {advice}")

    keep = (boxes[:, 2:] - boxes[:, :2] > 1e-3).all(axis=1) & ~wrong_unit
    report("Box skipped: it has no area inside the image", ~keep & ~np.isnan(corners).any(axis=1))
    if (~keep).sum() > max(len(keep) / 2, 1):
        raise problems.refusal(f"{(~keep).sum():,} of {len(keep):,} boxes cannot be used. Mend the labels.", "Box skip")
    report("Box clipped: it reaches outside the image", keep & (overhang > ROUNDING).any(axis=1))
    repeated = keep & _repeats(image_of_box, labels, ignore, boxes)
    report("Box written twice, counted once", repeated)
    keep &= ~repeated
    return Records(
        np.array([image.image for image in images]),
        np.arange(len(images)),
        sizes,
        np.concatenate([[0], np.bincount(image_of_box[keep], minlength=len(images)).cumsum()]),
        boxes[keep],
        labels[keep],
        ignore[keep],
    )


def all_unreadable(image: ImageLabels) -> bool:
    """Whether an image has boxes, and none that can be read. It then shows objects, and must not be a background."""
    if not image.names:
        return False
    corners = np.array(image.corners).reshape(-1, 4).clip(-1e9, 1e9)
    unreadable = np.isnan(corners).any(axis=1)
    if not image.fractions:
        unreadable |= _look_like_fractions(corners)
    return bool(unreadable.all())


def _look_like_fractions(corners: np.ndarray) -> np.ndarray:
    return (np.abs(corners) <= 1.5).all(axis=1) & (corners % 1 != 0).any(axis=1)


def _repeats(image_of_box: np.ndarray, labels: np.ndarray, ignore: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[N] bool: the boxes that equal an earlier box of the same image."""
    # Rows are compared as bytes, which is fast. With a big-endian image number first, they are nearly sorted already.
    rows = np.empty(len(boxes), [("image", ">u4"), ("label", "i4"), ("ignore", "?"), ("box", "f4", 4)])
    rows["image"], rows["label"], rows["ignore"], rows["box"] = image_of_box, labels, ignore, boxes
    _, first_rows = np.unique(rows.view(f"V{rows.itemsize}"), return_index=True)
    repeated = np.ones(len(rows), bool)
    repeated[first_rows] = False
    return repeated
