"""Matching a data set's classes with a model's, by name."""

from collections.abc import Sequence

import numpy as np

from detector.console import warn
from detector.datasets.classes import relabelled
from detector.datasets.records import Records
from detector.errors import UserError, some


def labels_by_name(classes: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Return, for each name in `classes`, its index in `wanted`, or -1 if it is not there.

    Raises:
        UserError: if the two lists, of which one is a model's and the other a data set's, share no name.
    """
    index = {name: label for label, name in enumerate(wanted)}
    if index.keys().isdisjoint(classes):
        raise UserError(
            f"The data set and the model share no class: one has {some(classes, 5)}; the other {some(wanted, 5)}. "
            "Classes are matched by name, which Darknet weights take from names=."
        )
    return np.array([index.get(name, -1) for name in classes], np.int64)


def with_classes(records: Records, their_classes: Sequence[str], wanted_classes: Sequence[str]) -> Records:
    """Renumber labels that index `their_classes` so that they index `wanted_classes`.

    Boxes of a class that is not wanted are dropped, with a warning.
    """
    is_unwanted = labels_by_name(their_classes, wanted_classes)[records.labels] < 0
    if is_unwanted.any():
        names = [their_classes[label] for label in np.unique(records.labels[is_unwanted])]
        warn(f"Left out {is_unwanted.sum():,} boxes of classes that the model lacks: {some(names)}.")
    return relabelled(records, their_classes, wanted_classes)
