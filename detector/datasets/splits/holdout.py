"""Holding validation images out of a training split, so that none of them has a near-copy left in training."""

import numpy as np

from detector.datasets.records import Records
from detector.datasets.splits.likeness import Relation, connected_groups, find_links
from detector.datasets.splits.signatures import Signatures

LARGE_GROUP = 0.4  # of the set: a larger group is never held out whole
MOSTLY = 2 / 3  # of the set: large groups are cut up if they make up more
MIN_STRETCH = 8  # images: the parts of a group that is cut up have room for all the copies of a photo
TOLERANCE = 1.5  # the hold-out may be this many times larger or smaller than asked for


def hold_out(records: Records, fraction: float) -> np.ndarray:
    """Choose about `fraction` of the images for validation, in whole groups of related images.

    A hash of its first file decides a group's side, so a seed changes nothing, and groups keep their side as the set
    grows. That is overruled only to keep the hold-out near its size, and to leave every class enough to train on.

    Returns:
        [N] bool, true for the held-out images. None is true if the images cannot be parted.
    """
    images = Signatures.of(records)
    groups = image_groups(images, fraction)
    by_group = np.lexsort((images.paths, groups))
    members = np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1)
    members.sort(key=lambda group: images.fingerprints[group[0]])

    choice, wanted = _Choice(records, fraction), fraction * len(records)
    for group in members:
        is_drawn = images.fingerprints[group[0]] <= fraction
        if not is_drawn and choice.is_enough():
            break
        if choice.count + len(group) <= max(TOLERANCE * wanted, 1):
            choice.add_if_spare(group)

    smallest_first = sorted(members, key=len)
    for group in smallest_first:  # the groups that are left are all larger than was asked for
        if not choice.is_enough() and len(group) <= LARGE_GROUP * len(records):
            choice.add_if_spare(group)
    if not choice.has_boxes and len(members) > 1:  # in a tiny set, each side gets some objects if it can
        labelled = [group for group in smallest_first if images.has_boxes[group].any()]
        if len(labelled) > 1:
            choice.held[labelled[0]] = True
    return choice.held


def image_groups(images: Signatures, fraction: float) -> np.ndarray:
    """Return the [N] group of each image: a photo with its altered copies, or the frames of a video.

    A set that is mostly one or two long videos, or a fixed camera's near-identical photos, would leave nothing
    typical to hold out. Such a group is cut where its images differ most, into stretches of half the hold-out.
    """
    links, count = find_links(images), len(images)
    groups = connected_groups(count, links.pairs)
    stretch = max(fraction * count / 2, min(MIN_STRETCH, LARGE_GROUP * count))
    for largest in (count, stretch):  # parting the scenes of a video may be enough
        is_large = np.bincount(groups)[groups] > LARGE_GROUP * count
        if is_large.mean() <= MOSTLY:
            break
        parts = connected_groups(count, links.up_to(Relation.NEAR_COPY), largest)
        groups = np.where(is_large, parts, groups)
    # However large a group of identical files is, it stays whole.
    _, first, which = np.unique(images.fingerprints, return_index=True, return_inverse=True)
    return groups[first[which]]


class _Choice:
    """The images that are held out so far, and how many boxes of each class training can still spare."""

    def __init__(self, records: Records, fraction: float) -> None:
        self.records, self.least = records, fraction * len(records) / TOLERANCE
        self.held = np.zeros(len(records), bool)
        self.count, self.has_boxes = 0, False
        boxes = np.bincount(records.labels)
        self.spare = boxes - np.ceil(boxes * (1 - fraction) / 2)  # training keeps at least half of its due

    def is_enough(self) -> bool:
        return self.has_boxes and self.count >= self.least

    def add_if_spare(self, group: np.ndarray) -> None:
        """Hold these images out, unless that would leave a class with too few boxes to train on."""
        starts = self.records.starts
        labels = np.concatenate([self.records.labels[starts[image] : starts[image + 1]] for image in group])
        boxes = np.bincount(labels, minlength=len(self.spare))
        if not self.held[group[0]] and (boxes <= self.spare).all():
            self.held[group] = True
            self.spare -= boxes
            self.count += len(group)
            self.has_boxes = self.has_boxes or len(labels) > 0
