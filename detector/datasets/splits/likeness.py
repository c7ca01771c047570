"""Finding the images that are copies or near-copies of each other, without comparing all pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from detector.datasets.records import Records
from detector.datasets.splits import names
from detector.datasets.splits.crops import crop_similarities
from detector.datasets.splits.signatures import Signatures, similarities, without_orientation

# The least similarity of the pixels and of the boxes' layout, as cosines. Unrelated images have about 0.
RESAVED = (0.995, 0.999)
ALTERED = (0.8, 0.9)
NEXT_FRAME = (0.6, 0.5)  # less is enough where the file names agree
SAME_PICTURE, SAME_SCENE = 0.96, 0.92  # of the pixels alone; the second allows for a crop
# Where more images show one scene, it may be a fixed camera's, and only the boxes tell its photos apart.
MAX_COPIES = 8  # images of one picture
MAX_SCENE, MAX_SCENE_FRACTION = 200, 0.15  # images of one scene, and their fraction of the set
RESAVED_TONE = 1  # grey levels by which saving an image again may change its brightness and contrast
FLATTERING = 0.05  # of the scored images; fewer repeats hardly move a score
MIN_SAMPLES = 20  # a video or a fixed camera that makes up a whole split still counts as about this many samples
MAX_COMPARED = 2000  # images: a larger split's interval is narrow anyway, and not worth decoding it for

PIXEL_TREES, LAYOUT_TREES = 12, 3
LEAF_SIZE = 4
CROP_CANDIDATES = 12  # an image is cropped to fit this many of the most similar ones
PAIRS_AT_ONCE = 4096


class Relation(IntEnum):
    """How two images are related, from the closest relation to the loosest."""

    COPY = 0  # the same file, or the same picture saved again
    NEAR_COPY = 1  # an altered copy, or a frame that looks almost the same
    SAME_SOURCE = 2  # frames of one video by their names, or some of the few photos of one scene


@dataclass(frozen=True)
class Links:
    """L pairs of related images, the most alike first."""

    pairs: np.ndarray  # [L, 2] indices of images
    relations: np.ndarray  # [L] values of Relation

    def up_to(self, loosest: Relation) -> np.ndarray:
        """Return the pairs that are at least this closely related."""
        return self.pairs[self.relations <= loosest]


@dataclass(frozen=True)
class Overlap:
    """Which of S scored images repeat which of T training images."""

    copies: np.ndarray  # [S] bool: the image has a copy among the training images
    near_copies: np.ndarray  # [S] bool: it has no copy there, but a near-copy
    copies_in_training: np.ndarray  # [T] bool: the training image is a copy of a scored one

    def describe(self, split: str) -> str:
        """Return a warning about the images of `split`, or "" if none repeats a training image."""
        total, findings = len(self.copies), []
        if self.copies.any():
            findings.append(f"{self.copies.sum():,} of the {total:,} {split} images were trained on.")
        if self.near_copies.any():
            findings.append(
                f"{self.near_copies.sum():,} of the {total:,} {split} images have near-copies among the training "
                "images, such as altered copies or neighbouring video frames."
            )
        if (self.copies | self.near_copies).mean() >= FLATTERING:
            findings.append("Expect lower scores on new photos.")
        return " ".join(findings)


def find_overlap(scored: Signatures, trained: Signatures) -> Overlap:
    """Find the copies and near-copies that two sets of images have in each other."""
    count = len(scored)
    links = find_links(scored + trained)
    pictures = connected_groups(count + len(trained), links.up_to(Relation.COPY))
    copies = np.isin(pictures[:count], pictures[count:])
    # A chain of near-copies can lead anywhere, so only the direct ones count.
    near = links.up_to(Relation.NEAR_COPY)
    near_copies = np.isin(np.arange(count), near[near[:, 1] >= count, 0])
    photos = connected_groups(len(pictures), _as_pairs(names.siblings([*scored.paths, *trained.paths])))
    near_copies |= np.isin(photos[:count], photos[count:])
    return Overlap(copies, near_copies & ~copies, np.isin(pictures[count:], pictures[:count]))


def find_links(images: Signatures) -> Links:
    """Find related images by their names and their content, in O(N log² N) time. A pair's lower index is first."""
    paths = images.paths.tolist()
    by_fingerprint = np.lexsort((images.tones[:, 0], images.fingerprints))
    candidates = {
        "file": np.column_stack([by_fingerprint[:-1], by_fingerprint[1:]]),
        "sibling": _as_pairs(names.siblings(paths)),
        "neighbour": _as_pairs(names.neighbours(paths)),
        "video": _as_pairs(names.video_frames(paths)),
        "pixels": _close_pairs(without_orientation(images.pixels), PIXEL_TREES),
        "layout": _close_pairs(without_orientation(images.layouts), LAYOUT_TREES),
    }
    # A pair is written as one number, so that NumPy can drop the repeats and look pairs up.
    codes = {source: pairs.min(axis=1) * len(images) + pairs.max(axis=1) for source, pairs in candidates.items()}
    ordered = np.sort(np.concatenate(list(codes.values())))
    distinct = ordered[np.diff(ordered, prepend=-1) > 0]  # several times faster than np.unique
    first, second = np.divmod(distinct, max(len(images), 1))
    named = {source: np.zeros(len(distinct), bool) for source in ("sibling", "neighbour", "video")}
    for source, is_named in named.items():
        is_named[np.searchsorted(distinct, codes[source])] = True
    as_it_is, at_best = _compare(images, first, second)

    tone_change = np.abs(images.tones[first] - images.tones[second]).max(axis=1)
    is_identical = (images.fingerprints[first] == images.fingerprints[second]) & (tone_change == 0)
    is_resaved = (as_it_is >= RESAVED).all(axis=1) & (tone_change <= RESAVED_TONE) & images.has_boxes[first]
    is_altered = named["sibling"] | (at_best >= ALTERED).all(axis=1)
    is_next_frame = named["neighbour"] & (as_it_is >= NEXT_FRAME).all(axis=1)
    is_same_picture, is_same_scene = _alike_by_pixels(images, first, second, as_it_is[:, 0], at_best[:, 0])
    rules = [is_identical | is_resaved, is_altered | is_next_frame | is_same_picture, named["video"] | is_same_scene]
    relations = np.select(rules, list(Relation), -1)

    related = np.flatnonzero(relations >= 0)
    order = related[np.lexsort((-at_best[related].sum(axis=1), ~named["sibling"][related], relations[related]))]
    return Links(np.column_stack([first[order], second[order]]), relations[order])


def dependent_groups(records: Records) -> np.ndarray:
    """Return a [N] group number for each image, from 0 upwards. A score's interval counts a group as one sample."""
    if len(records) <= MAX_COMPARED:
        pairs = find_links(Signatures.of(records)).pairs
    else:
        paths = records.paths.tolist()
        pairs = _as_pairs(names.siblings(paths) + names.video_frames(paths))
    groups = connected_groups(len(records), pairs, max(MAX_COPIES, len(records) / MIN_SAMPLES))
    return np.unique(groups, return_inverse=True)[1]


def connected_groups(count: int, pairs: np.ndarray, largest: float = math.inf) -> np.ndarray:
    """Join `count` items into groups along [L, 2] pairs, taken in order, and return each item's [count] group.

    Args:
        largest: a pair is passed over if it would make a group of more items than this.
    """
    parents, sizes = list(range(count)), [1] * count

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for first, second in zip(*pairs.T.tolist(), strict=True):
        first, second = root(first), root(second)
        if first != second and sizes[first] + sizes[second] <= largest:
            parents[second] = first
            sizes[first] += sizes[second]
    return np.array([root(item) for item in range(count)], np.int64)


def _compare(images: Signatures, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [P, 2] similarity of the pixels and of the layouts: as the images are, and turned to agree best."""
    as_it_is, at_best = np.zeros((2, len(first), 2), np.float32)
    for start in range(0, len(first), PAIRS_AT_ONCE):
        rows = slice(start, start + PAIRS_AT_ONCE)
        pixels = similarities(images.pixels[first[rows]], images.pixels[second[rows]])
        layouts = similarities(images.layouts[first[rows]], images.layouts[second[rows]])
        best = np.arange(len(pixels)), pixels.argmax(axis=1)
        as_it_is[rows] = np.column_stack([pixels[:, 0], layouts[:, 0]])
        at_best[rows] = np.column_stack([pixels[best], np.maximum(layouts[best], layouts[:, 0])])
    return as_it_is, at_best


def _alike_by_pixels(
    images: Signatures, first: np.ndarray, second: np.ndarray, as_it_is: np.ndarray, at_best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Judge P pairs whatever their boxes, which finds the copies that were cropped, padded or labelled anew.

    Args:
        first, second: [P] the images of each pair. Every image is in some pair.
        as_it_is, at_best: [P] the similarity of their pixels, from `_compare`.

    Returns:
        [P] whether the two images show one picture, and [P] whether they show one scene.
    """
    if not len(first):
        return np.zeros(0, bool), np.zeros(0, bool)
    # List each image's pairs, the most alike first. A short list repeats its last pair.
    owners, partners = np.concatenate([first, second]), np.concatenate([second, first])
    order, counts = np.lexsort((-np.tile(as_it_is, 2), owners)), np.bincount(owners)
    ranks = np.minimum(np.arange(CROP_CANDIDATES), counts[:, None] - 1)
    tried = order[(counts.cumsum() - counts)[:, None] + ranks]
    similarity = at_best.copy()
    np.maximum.at(similarity, tried % len(first), crop_similarities(images.pixels, partners[tried]))

    is_alike = (similarity >= SAME_SCENE) | (at_best >= ALTERED[0])
    scenes = connected_groups(len(images), np.column_stack([first, second])[is_alike])
    sizes = np.bincount(scenes)[scenes[first]]
    are_few = sizes <= min(MAX_COPIES, len(images) / 2)
    is_small_scene = are_few | (sizes <= min(MAX_SCENE, MAX_SCENE_FRACTION * len(images)))
    # Any two lone objects on a plain ground fit some crop of each other, so a crop never proves one picture.
    return (at_best >= SAME_PICTURE) & are_few, (similarity >= SAME_SCENE) & is_small_scene


def _close_pairs(features: np.ndarray, trees: int) -> np.ndarray:
    """Return [P, 2] pairs of rows that hold most of the close pairs among [N, F] features.

    Each random projection tree halves the rows again and again along random directions, and close rows tend to end
    up side by side. Halving at the median adapts to dense clusters, such as a fixed camera's photos.
    """
    count, rng, pairs = len(features), np.random.default_rng(0), []
    for _ in range(trees):
        order, nodes = np.arange(count), 1
        while nodes * LEAF_SIZE < count:
            heights = features @ rng.standard_normal(features.shape[1], np.float32)
            order = order[np.lexsort((heights[order], np.arange(count) * nodes // count))]
            nodes *= 2
        pairs += [np.column_stack([order[:-step], order[step:]]) for step in range(1, LEAF_SIZE)]
    return np.concatenate(pairs)


def _as_pairs(pairs: list[names.Pair]) -> np.ndarray:
    return np.array(pairs, np.int64).reshape(-1, 2)
