"""Holding validation images out of a training split, so that none of them has a near-copy left in training."""

import numpy as np

from detector.datasets.records import Records
from detector.datasets.splits.likeness import Relation, connected_groups, find_links
from detector.datasets.splits.signatures import Signatures

LARGE_GROUP = 0.4  # of the set: a larger group is never held out whole
MOSTLY = 2 / 3  # of the set: groups that cannot be spared are cut up if they make up more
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
    groups = _image_groups(images, records, fraction)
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


def _image_groups(images: Signatures, records: Records, fraction: float) -> np.ndarray:
    """Return the [N] group of each image: a photo with its altered copies, or the frames of a video.

    A set may be mostly groups that training cannot spare: one long video, one video for each class, or a fixed
    camera's near-identical photos. Those are then cut into stretches, where their images differ most.
    """
    links, count = find_links(images), len(images)
    groups = connected_groups(count, links.pairs)
    for cut_scenes in (False, True):  # parting the scenes of a video may be enough
        is_large = _cannot_be_spared(groups, records, fraction)
        if is_large.mean() <= MOSTLY:
            break
        usual_size = float(np.median(np.bincount(groups)[groups[is_large]]))
        stretch = max(fraction * usual_size / 2, min(MIN_STRETCH, LARGE_GROUP * count))
        parts = connected_groups(count, links.up_to(Relation.NEAR_COPY), stretch if cut_scenes else count)
        groups = np.where(is_large, parts, groups)
    # However large a group of identical files is, it stays whole.
    _, first, which = np.unique(images.fingerprints, return_index=True, return_inverse=True)
    return groups[first[which]]


def _cannot_be_spared(groups: np.ndarray, records: Records, fraction: float) -> np.ndarray:
    """Return [N] bool: whether an image's group is a large part of the set, or holds most boxes of a class."""
    sizes = np.bincount(groups)[groups]
    group_of_box = np.repeat(groups, np.diff(records.starts))
    (group, label), boxes = np.unique([group_of_box, records.labels], axis=1, return_counts=True)
    holds_a_class = np.isin(groups, group[boxes > _spare_boxes(records, fraction)[label]])
    return (sizes > LARGE_GROUP * len(groups)) | (holds_a_class & (sizes > MIN_STRETCH))


def _spare_boxes(records: Records, fraction: float) -> np.ndarray:
    """Return how many boxes of each of the [C] classes may be held out. Training keeps at least half of its due."""
    boxes = np.bincount(records.labels)
    return boxes - np.ceil(boxes * (1 - fraction) / 2)


class _Choice:
    """The images that are held out so far, and how many boxes of each class training can still spare."""

    def __init__(self, records: Records, fraction: float) -> None:
        self.records, self.least = records, fraction * len(records) / TOLERANCE
        self.held = np.zeros(len(records), bool)
        self.count, self.has_boxes = 0, False
        self.spare = _spare_boxes(records, fraction)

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
