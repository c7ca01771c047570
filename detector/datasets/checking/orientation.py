"""Deciding which picture the boxes were drawn on, where that may not be the image as it is displayed.

Some tools ignore EXIF rotation, and images get resized after they are labelled. One image's boxes often fit both
pictures. But a set is labelled in one way, so the images whose boxes fit only one picture decide for the rest.
"""

from array import array
from collections.abc import Sequence
from typing import Literal

import numpy as np

from detector.datasets.labels import ImageLabels
from detector.datasets.problems import Problems
from detector.media.images import TURNS, Header

SLACK = 0.02  # how far a box may hang over the edge and still fit, as a fraction of the side
LabelledImage = tuple[ImageLabels, Header]
DrawnOn = Literal["stored", "displayed"] | None  # the pixels before or after EXIF rotation; None if unknown


def in_doubt(labels: ImageLabels, header: Header) -> bool:
    """Whether an image has boxes in pixels, and either an EXIF rotation or another size than its labels declare."""
    differs = header.orientation != 1 or labels.size not in (None, header.displayed)
    return differs and bool(labels.names) and not labels.fractions


def align_with_images(images: Sequence[LabelledImage], problems: Problems) -> list[LabelledImage]:
    """Turn the boxes that were drawn on stored pixels, and leave out the images whose boxes cannot be placed."""
    rotated: list[LabelledImage] = []
    swapped: list[LabelledImage] = []
    resized: list[LabelledImage] = []
    for labels, header in images:
        if not in_doubt(labels, header):
            continue
        width, height = header.displayed
        if header.orientation != 1 and labels.size in (None, (width, height), (height, width)):
            rotated.append((labels, header))
        elif labels.size == (height, width):
            swapped.append((labels, header))
        else:
            resized.append((labels, header))
    skipped = _settle_rotated(rotated, problems) + _settle_sizes(swapped, problems) + _settle_sizes(resized, problems)
    skipped_ids = set(map(id, skipped))
    return [(labels, header) for labels, header in images if id(labels) not in skipped_ids]


def _settle_rotated(images: list[LabelledImage], problems: Problems) -> list[ImageLabels]:
    """Turn the boxes of photos with an EXIF rotation where they need it. Return the labels that must be skipped."""
    by_boxes = [_drawn_on(_fits(labels, (h.width, h.height)), _fits(labels, h.displayed)) for labels, h in images]
    by_size = [_drawn_on(labels.size == (h.width, h.height), labels.size == h.displayed) for labels, h in images]
    # Where boxes contradict the declared size, that size proves nothing for the other images that declare it.
    disproved = {size for boxes, size in zip(by_boxes, by_size, strict=True) if boxes and size and boxes != size}
    verdicts = [boxes or (None if size in disproved else size) for boxes, size in zip(by_boxes, by_size, strict=True)]
    ways_seen = set(verdicts) - {None}
    skipped = []
    for (labels, header), verdict in zip(images, verdicts, strict=True):
        if verdict is None and len(ways_seen) > 1:
            problems.add("Image skipped: it has an EXIF rotation, and its boxes fit either way", labels.image)
            skipped.append(labels)
        elif verdict == "stored" or (verdict is None and ways_seen == {"stored"}):
            problems.add("Boxes turned: they were drawn without the photo's EXIF rotation", labels.image)
            _turn(labels, header)
    return skipped


def _drawn_on(suits_stored: bool, suits_displayed: bool) -> DrawnOn:
    if suits_stored == suits_displayed:
        return None
    return "stored" if suits_stored else "displayed"


def _settle_sizes(images: list[LabelledImage], problems: Problems) -> list[ImageLabels]:
    """Return the labels that were really drawn at their wrong declared size. For the others it is harmless."""
    fits = [(_fits(labels, labels.size or h.displayed), _fits(labels, h.displayed)) for labels, h in images]
    drawn_at_declared, drawn_at_real = (True, False) in fits, (False, True) in fits
    skipped = []
    for (labels, header), (fits_declared, _) in zip(images, fits, strict=True):
        (width, height), (real_width, real_height) = labels.size or header.displayed, header.displayed
        detail = f"(labels say {width:g}x{height:g}, image is {real_width}x{real_height})"
        # Boxes always fit an enlarged image, so there only the aspect ratio can tell.
        enlarged = width < real_width - 1 and abs(real_width * height / width - real_height) <= SLACK * real_height
        if fits_declared and (drawn_at_declared or (enlarged and not drawn_at_real)):
            problems.add("Image skipped: it was resized or turned after it was labelled", labels.image, detail)
            skipped.append(labels)
        else:
            problems.add("Declared size ignored: the image has another", labels.image, detail)
    return skipped


def _fits(labels: ImageLabels, size: tuple[float, float]) -> bool:
    beyond = np.array(labels.corners).reshape(-1, 2) > np.array(size) * (1 + SLACK) + 1
    return not beyond.any()


def _turn(labels: ImageLabels, header: Header) -> None:
    """Move boxes from the stored pixels to the displayed ones."""
    swap_axes, *mirror = TURNS[header.orientation]
    points = np.array(labels.corners).reshape(-1, 2)
    if swap_axes:
        points = points[:, ::-1]
    labels.corners = array("d", np.where(mirror, header.displayed - points, points).ravel().tolist())
