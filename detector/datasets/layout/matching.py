"""Finding the image that a label file, a list of images or an entry in a label file means."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from detector.datasets.layout.files import folder_of, name_of, stem_of
from detector.datasets.layout.names import folded, names_before_upload, place_of
from detector.datasets.layout.tree import Tree
from detector.datasets.problems import Problems
from detector.media.images import HEIC_SUFFIXES, IMAGE_SUFFIXES

MAX_NAMESAKES = 64  # images of one name that are compared by their folders; more would take quadratic time
Place = tuple[str, ...]


class Reference(NamedTuple):
    """A mention of an image: its name, with or without folders and suffix, and the folders it may be relative to."""

    name: str
    bases: tuple[str, ...]


class _Claims(NamedTuple):
    """The images that are certain to belong to some reference, and the places that hold them."""

    images: set[str]
    places: set[Place]


class Matcher:
    """An index of a set's images by name and place.

    Attributes:
        originals: every image that is not a copy of another.
        copies: the original of each copy. Converters leave `images` beside `JPEGImages`, as a copy or a link.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.originals: list[str] = []
        self.copies: dict[str, str] = {}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_place: dict[Place, dict[str, list[str]]] = defaultdict(dict)
        for image in tree.images:
            stem = folded(stem_of(image))
            namesakes = self._by_place[place_of(folder_of(image))].setdefault(stem, [])
            if namesakes and _is_copy(image, namesakes[0]):
                self.copies[image] = namesakes[0]
            else:
                namesakes.append(image)
                self._by_stem[stem].append(image)
                self.originals.append(image)

    def match(self, references: Sequence[Reference], taken: Iterable[str] = ()) -> list[list[str]]:
        """Return the images that each reference could mean, which is exactly one if all is well.

        An image where the reference points is certain. One that merely has the right name counts only if nothing else
        accounts for it, because `train/1.jpg` must never get the labels of a deleted `val/1.jpg`.

        Args:
            references: the mentions to look up.
            taken: images that are known to belong to other references.
        """
        found = [_prefer_converted(self._in_place(reference)) for reference in references]
        if all(found):
            return found
        claimed = {image for images in found for image in images}.union(taken)
        claims = _Claims(claimed, {place_of(folder_of(image)) for image in claimed})
        # References whose neighbours found their images are not allowed to search as widely.
        settled = {reference.bases for reference, images in zip(references, found, strict=True) if images}
        # A folder of label files for images that already have theirs holds old labels, or a model's.
        labelled_stems = {folded(stem_of(image)) for image in claimed}
        settled |= {bases for name, bases in references if len(bases) == 1 and folded(name) in labelled_stems}
        for reference, images in zip(references, found, strict=True):
            if not images:
                images += _prefer_converted(self._elsewhere(reference, claims, reference.bases in settled))
        return found

    def _in_place(self, reference: Reference) -> list[str]:
        """The images of the right name in the folder that the reference points to, or in a parallel one."""
        written_folder, name = _folder_and_name(reference)
        stems = _possible_stems(name)
        if written_folder and reference.name in self._by_place.get(place_of(written_folder), {}).get(stems[-1], ()):
            return [reference.name]  # the reference is the image's full path
        for folder, place in _possible_folders(written_folder, reference.bases):
            if place not in self._by_place:
                continue
            images = [image for stem in stems for image in self._by_place[place].get(stem, ())]
            if len(stems) > 1:  # the name has a suffix, and a.png is not a.jpg
                images = [image for image in images if stems[0] in (folded(name_of(image)), folded(stem_of(image)))]
            if len(images) > 1:
                images = [image for image in images if folder_of(image) == folder] or images
                images = [image for image in images if name in (name_of(image), stem_of(image))] or images
            return images
        return []

    def _elsewhere(self, reference: Reference, claims: _Claims, settled: bool) -> list[str]:
        """The unclaimed images that have another suffix, lie in another folder or were renamed by a server."""
        written_folder, name = _folder_and_name(reference)
        stems, folders = _possible_stems(name), _possible_folders(written_folder, reference.bases)
        if images := self._nearest(stems, folders, claims, settled):
            return images
        for aliases in self._aliases(stems[-1]):
            if images := [image for alias in aliases for image in self._nearest((alias,), folders, claims, settled)]:
                return images
        return []

    def _nearest(
        self, stems: Sequence[str], folders: list[tuple[str, Place]], claims: _Claims, settled: bool
    ) -> list[str]:
        here = next((self._by_place[place] for _, place in folders if place in self._by_place), {})
        if images := [image for image in here.get(stems[-1], ()) if image not in claims.images]:
            return images
        home, home_words = folders[0]
        ranked = defaultdict(list)
        for stem in stems:
            namesakes = self._by_stem.get(stem, [])
            for image in namesakes if len(namesakes) <= MAX_NAMESAKES else ():
                place, split = place_of(folder_of(image)), self.tree.split_of(home)
                same_split = split is None or self.tree.split_of(folder_of(image)) in (None, split)
                out_of_reach = settled and (not same_split or place in claims.places)
                if image not in claims.images and not out_of_reach:
                    ranked[same_split, len(set(place) & set(home_words))].append(image)
        return ranked[max(ranked)] if ranked else []

    def _aliases(self, stem: str) -> list[list[str]]:
        """Groups of image stems that may be `stem` before or after an upload, the likeliest group first.

        Two names with different upload prefixes are different uploads, and never aliases of each other.
        """
        names = names_before_upload(stem)
        whole, without_prefix = self._stems_by_upload_name
        groups = [*(whole.get(name, []) for name in names), without_prefix.get(names[0], [])]
        return [group for group in groups if len(group) <= MAX_NAMESAKES]

    @cached_property
    def _stems_by_upload_name(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        whole, without_prefix = defaultdict(list), defaultdict(list)
        for stem in self._by_stem:
            first, *shorter = names_before_upload(stem)
            if first:
                whole[first].append(stem)
            for name in shorter:
                without_prefix[name].append(stem)
        return whole, without_prefix


def only_image(images: list[str], problems: Problems, file: str, detail: str = "") -> str | None:
    """Return the one image that was matched. If there is none or several, record that as a problem of `file`."""
    if len(images) == 1:
        return images[0]
    problems.add("Entry skipped: several images have its name" if images else "Image not found", file, detail)
    return None


def is_heic(image: str) -> bool:
    return image[image.rfind(".") :].lower() in HEIC_SUFFIXES


def path_endings(written: str) -> list[str]:
    """A path with ever more of its start left off, down to the empty string: `a/b`, `b` and nothing."""
    parts = [part for part in re.split(r"[\\/]", written) if part not in ("", ".", "..")][-16:]
    return [os.sep.join(parts[start:]) for start in range(len(parts) + 1)]


def _prefer_converted(images: list[str]) -> list[str]:
    """Where a HEIC photo has a namesake, that was converted from it for labelling."""
    if len(images) < 2:
        return images
    return [image for image in images if not is_heic(image)] or images


def _is_copy(image: str, other: str) -> bool:
    if name_of(image) != name_of(other) or not os.path.isfile(image) or not os.path.isfile(other):
        return False
    return filecmp.cmp(image, other, shallow=False)


def _folder_and_name(reference: Reference) -> tuple[str, str]:
    folder, _, name = reference.name.replace("\\", "/").rpartition("/")
    return folder, name


def _possible_stems(name: str) -> tuple[str, ...]:
    """`a.jpg` may be the stem of `a.jpg.jpg`, or have the stem `a`."""
    name = folded(name)
    stem, dot, suffix = name.rpartition(".")
    return (name, stem) if dot + suffix in IMAGE_SUFFIXES else (name,)


@lru_cache(maxsize=4096)
def _possible_folders(written: str, bases: tuple[str, ...]) -> list[tuple[str, Place]]:
    """The folders that `written` may mean, with their places. Its start may be a path on another computer."""
    folders = [os.path.join(base, ending) for base in bases for ending in path_endings(written)]
    folders.sort(key=lambda folder: -len(place_of(folder)))  # the more of the path agrees, the likelier the folder
    if os.path.isabs(written) or ".." in written:
        folders.insert(len(folders) - len(bases), os.path.normpath(os.path.join(bases[0], written)))
    return [(folder.rstrip(os.sep), place_of(folder)) for folder in folders]
