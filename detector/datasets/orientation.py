"""Which picture the boxes were drawn on, where that may not be the image as it is displayed.

Some tools ignore EXIF rotation, and images get resized after they are labelled. One image's boxes often fit both
pictures, but a set is labelled in one way, so those that fit only one decide for the rest.
"""

from array import array
from collections.abc import Sequence

import numpy as np

from detector.datasets.formats.sheet import Sheet
from detector.datasets.problems import Problems
from detector.media.images import TURNS, Header

SLACK = 0.02  # of a side: how far a box may hang over the edge and still fit
Pair = tuple[Sheet, Header]


def in_doubt(sheet: Sheet, header: Header) -> bool:
    differs = header.orientation != 1 or sheet.size not in (None, header.displayed)
    return differs and bool(sheet.names) and not sheet.fractions


def settle_frames(pairs: Sequence[Pair], problems: Problems) -> list[Pair]:
    """Turn the boxes that were drawn on stored pixels, and leave out the images whose frame cannot be told."""
    rotated: list[Pair] = []
    swapped: list[Pair] = []
    resized: list[Pair] = []
    for sheet, header in pairs:
        if not in_doubt(sheet, header):
            continue
        width, height = header.displayed
        if header.orientation != 1 and sheet.size in (None, (width, height), (height, width)):
            rotated.append((sheet, header))
        else:
            (swapped if sheet.size == (height, width) else resized).append((sheet, header))
    lost = {*_settle_rotated(rotated, problems), *_settle_sizes(swapped, problems), *_settle_sizes(resized, problems)}
    return [pair for pair in pairs if id(pair[0]) not in lost]


def _settle_rotated(pairs: list[Pair], problems: Problems) -> list[int]:
    by_boxes = [_fits(s, (h.width, h.height)) - _fits(s, h.displayed) for s, h in pairs]  # 1: stored, -1: displayed
    by_size = [(s.size == (h.width, h.height)) - (s.size == h.displayed) for s, h in pairs]
    # Where boxes contradict the declared size, that size proves nothing for the other images that declare it.
    doubted = {size for boxes, size in zip(by_boxes, by_size, strict=True) if boxes == -size}
    votes = [boxes or (0 if size in doubted else size) for boxes, size in zip(by_boxes, by_size, strict=True)]
    seen = {*votes} - {0}
    lost = []
    for (sheet, header), vote in zip(pairs, votes, strict=True):
        if not vote and len(seen) > 1:
            problems.add("Image skipped: it has an EXIF rotation, and its boxes fit either way", sheet.image)
            lost.append(id(sheet))
        elif vote == 1 or (not vote and seen == {1}):
            problems.add("Boxes turned: they were drawn without the photo's EXIF rotation", sheet.image)
            _turn(sheet, header)
    return lost


def _settle_sizes(pairs: list[Pair], problems: Problems) -> list[int]:
    """A wrong declared size is harmless, unless the boxes were really drawn at that size."""
    fit = [(_fits(sheet, sheet.size or header.displayed), _fits(sheet, header.displayed)) for sheet, header in pairs]
    drawn_at_declared, drawn_at_real = (True, False) in fit, (False, True) in fit
    lost = []
    for (sheet, header), (fits_declared, _) in zip(pairs, fit, strict=True):
        (width, height), (real_width, real_height) = sheet.size or header.displayed, header.displayed
        detail = f"(labels say {width:g}x{height:g}, image is {real_width}x{real_height})"
        # Boxes always fit an enlarged image, so there only the shape can tell.
        enlarged = width < real_width - 1 and abs(real_width * height / width - real_height) <= SLACK * real_height
        if fits_declared and (drawn_at_declared or (enlarged and not drawn_at_real)):
            problems.add("Image skipped: it was resized or turned after it was labelled", sheet.image, detail)
            lost.append(id(sheet))
        else:
            problems.add("Declared size ignored: the image has another", sheet.image, detail)
    return lost


def _fits(sheet: Sheet, size: tuple[float, float]) -> bool:
    beyond = np.array(sheet.corners).reshape(-1, 2) > np.array(size) * (1 + SLACK) + 1
    return not beyond.any()


def _turn(sheet: Sheet, header: Header) -> None:
    swap, *mirror = TURNS[header.orientation]
    points = np.array(sheet.corners).reshape(-1, 2)[:, :: -1 if swap else 1]
    sheet.corners = array("d", np.where(mirror, header.displayed - points, points).ravel().tolist())
