"""Finding the image that a label file, a list or a COCO entry means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from filecmp import cmp
from functools import lru_cache
from typing import NamedTuple

from detector.datasets.problems import Problems
from detector.datasets.tree import Tree, folded, folder_of, name_of, place_of, stem_of
from detector.media.images import IMAGE_SUFFIXES

MAX_NAMESAKES = 64  # images of one name that are compared by their folders; more would take quadratic time


class Reference(NamedTuple):
    """A mention of an image: its name, with or without folders and suffix, and the folders it may be relative to."""

    name: str
    bases: tuple[str, ...]


class Matcher:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_place: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
        self.originals: list[str] = []
        self.copies: dict[str, str] = {}  # converters leave `images` beside `JPEGImages`, as a copy or a link
        for image in tree.images:
            stem = folded(stem_of(image))
            namesakes = self._by_place[place_of(folder_of(image))].setdefault(stem, [])
            if namesakes and _is_copy(image, namesakes[0]):
                self.copies[image] = namesakes[0]
                continue
            for images in (self.originals, self._by_stem[stem], namesakes):
                images.append(image)

    def match(self, references: Sequence[Reference], taken: Iterable[str] = ()) -> list[list[str]]:
        """The images that each reference could mean: one, if all is well.

        An image where the reference points is certain. One that merely has the right name counts only if nothing else
        accounts for it, because `train/1.jpg` must never get the labels of a deleted `val/1.jpg`.
        """
        found = [self._in_place(reference) for reference in references]
        if all(found):
            return found
        claimed = {image for images in found for image in images}.union(taken)
        labelled_places = {place_of(folder_of(image)) for image in claimed}
        settled = {reference.bases for reference, images in zip(references, found, strict=True) if images}
        # A folder of label files for images that already have theirs holds old labels, or a model's.
        labelled = {folded(stem_of(image)) for image in claimed}
        settled |= {bases for name, bases in references if len(bases) == 1 and folded(name) in labelled}
        for reference, images in zip(references, found, strict=True):
            if not images:
                images += self._elsewhere(reference, claimed, labelled_places, reference.bases in settled)
        return found

    def _in_place(self, reference: Reference) -> list[str]:
        written, _, name = reference.name.replace("\\", "/").rpartition("/")
        stems = _stems(name)
        if written and reference.name in self._by_place.get(place_of(written), {}).get(stems[-1], ()):  # its very path
            return [reference.name]
        for folder, place in _readings(written, reference.bases):
            if place not in self._by_place:
                continue
            images = [image for stem in stems for image in self._by_place[place].get(stem, ())]
            if len(stems) > 1:  # it has a suffix, and a.png is not a.jpg
                images = [image for image in images if stems[0] in (folded(name_of(image)), folded(stem_of(image)))]
            if len(images) > 1:
                images = [image for image in images if folder_of(image) == folder] or images
                images = [image for image in images if name in (name_of(image), stem_of(image))] or images
            return images
        return []

    def _elsewhere(self, reference: Reference, claimed: set[str], labelled: set[tuple], settled: bool) -> list[str]:
        written, _, name = reference.name.replace("\\", "/").rpartition("/")
        stems, readings = _stems(name), _readings(written, reference.bases)
        here = next((self._by_place[place] for _, place in readings if place in self._by_place), {})
        if images := [image for image in here.get(stems[-1], ()) if image not in claimed]:  # with another suffix
            return images
        namesakes = [images for stem in stems if len(images := self._by_stem.get(stem, [])) <= MAX_NAMESAKES]
        home, words = readings[0]
        split = self.tree.split_of(home)
        ranked = defaultdict(list)
        for image in (image for images in namesakes for image in images if image not in claimed):
            place = place_of(folder := folder_of(image))
            other_split = split is not None and self.tree.split_of(folder) not in (None, split)
            if not (settled and (other_split or place in labelled)):
                ranked[not other_split, len({*place} & {*words})].append(image)
        return ranked[max(ranked)] if ranked else []


def only_image(images: list[str], problems: Problems, file: str, detail: str = "") -> str | None:
    """The one image that was matched. If there is none or several, that goes on record against `file`."""
    if len(images) == 1:
        return images[0]
    problems.add("Entry skipped: several images have its name" if images else "Image not found", file, detail)
    return None


def _is_copy(image: str, other: str) -> bool:
    return (
        name_of(image) == name_of(other)
        and os.path.isfile(image)
        and os.path.isfile(other)
        and cmp(image, other, False)
    )


def _stems(name: str) -> tuple[str, ...]:
    name = folded(name)
    stem, dot, suffix = name.rpartition(".")
    return (name, stem) if dot + suffix in IMAGE_SUFFIXES else (name,)


@lru_cache(maxsize=4096)
def _readings(written: str, bases: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
    """Folders that `written` may mean, with their places. Its start may be that of another computer."""
    folders = [folder for base in bases for folder in (os.path.join(base, tail) for tail in tails(written))]
    folders.sort(key=lambda folder: -len(place_of(folder)))  # the more of the path that agrees, the surer
    if os.path.isabs(written) or ".." in written:
        folders.insert(len(folders) - len(bases), os.path.normpath(os.path.join(bases[0], written)))
    return [(folder.rstrip(os.sep), place_of(folder)) for folder in folders]


def tails(written: str) -> list[str]:
    """A path with ever more of its start left off, down to nothing."""
    parts = [part for part in re.split(r"[\\/]", written) if part not in ("", ".", "..")][-16:]
    return [os.sep.join(parts[start:]) for start in range(len(parts) + 1)]
