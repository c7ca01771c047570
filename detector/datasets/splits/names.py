"""What the names of image files say about their origin: one photo, or one video."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

ROBOFLOW_SUFFIX = re.compile(r"(_[a-z]{3,4})?\.rf\.[0-9a-z]+$")  # photo_jpg.rf.HASH
_ALTERATION = (
    r"(aug|augment(ed|ation)?|orig(inal)?|copy|[hv]?flip(ped|lr|ud|_?[hv])?|mirror(ed)?|rot|rotated?|crop(ped)?"
    r"|bright(er|ness)?|dark(er)?|blur(red)?|nois[ey])"
)
ALTERATION_SUFFIX = re.compile(rf"([-_. ]{{1,3}}{_ALTERATION}[-_ ]?\d{{0,3}}){{1,4}}$")  # photo_flip, photo_aug_2
ALTERATION_PREFIX = re.compile(r"^(aug(mented)?(\d+|_\d+(?=_))?|flip(ped)?|copy of)[-_ ]")  # aug_2_photo
LAST_NUMBER = re.compile(r"(.*?)(?<!\d)(\d{1,18})(\D*)")
VIDEO_WORD = re.compile(r"[-_.](mp4|mov|avi|mkv|webm|m4v|mts|wmv|mpg)(?![a-z])|frame|(video|vid|clip)[-_ ]?\d+\D+\d")
FRAME_REACH = 3  # a frame is compared with this many that follow it

Pair = tuple[int, int]  # two indices into the list of paths


def siblings(paths: Sequence[str]) -> list[Pair]:
    """Pair up the images whose names say that they were made from one photo."""
    stems = [_stem(path) for path in paths]
    originals = [_original_name(stem) for stem in stems]
    uses = Counter(stems)
    # A name that several folders use, such as 0001, stands for another photo in each.
    ambiguous = {original for stem, original in zip(stems, originals, strict=True) if uses[stem] > 1}
    keys = [
        (original, os.path.dirname(path) if original in ambiguous else "")
        for path, original in zip(paths, originals, strict=True)
    ]
    return [pair for members in _grouped(enumerate(keys)) for pair in pairwise(members)]


def neighbours(paths: Sequence[str]) -> list[Pair]:
    """Pair up the images that are numbered closely in one series. Only their content can tell if they are frames."""
    pairs: list[Pair] = []
    for members in _series(paths, by_folder=True) + _series(paths, by_folder=False):
        for step in range(1, FRAME_REACH + 1):
            pairs += zip(members, members[step:], strict=False)
    return pairs


def video_frames(paths: Sequence[str]) -> list[Pair]:
    """Pair each image with the next, in the series whose names say that they come from a video."""
    pairs: list[Pair] = []
    for members in _series(paths, by_folder=True):
        first = paths[members[0]]
        if VIDEO_WORD.search(f"{os.path.basename(os.path.dirname(first)).lower()}/{_stem(first)}"):
            pairs += pairwise(members)
    return pairs


def _series(paths: Sequence[str], by_folder: bool) -> list[list[int]]:
    """Group the images whose names differ only in their last number, and sort each group by it."""
    numbered = []
    for index, path in enumerate(paths):
        if parts := LAST_NUMBER.fullmatch(_original_name(_stem(path))):
            before, number, after = parts.groups()
            numbered.append((int(number), index, (before, after, os.path.dirname(path) if by_folder else "")))
    return _grouped((index, key) for _, index, key in sorted(numbered))


def _grouped(keyed: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, key in keyed:
        groups[key].append(index)
    return list(groups.values())


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].lower()


def _original_name(stem: str) -> str:
    """Strip what augmentation tools add to a photo's name."""
    while ROBOFLOW_SUFFIX.search(stem):  # a set may have passed through Roboflow more than once
        stem = ROBOFLOW_SUFFIX.sub("", stem)
    return ALTERATION_PREFIX.sub("", ALTERATION_SUFFIX.sub("", stem))
