"""The images of a run from release 0.1.0, which recorded none.

That release chose them by a fixed rule, so they can be worked out again. Today's rule would hold other images out,
and the run would then be validated on images that it has trained on.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits.choosing import training_images
from detector.datasets.splits.fingerprints import fingerprint
from detector.datasets.splits.settings import saved_source


def splits_of_first_release(folder: Path, dataset: Dataset, source: DataSource) -> tuple[Records, Records] | None:
    """Return the training and validation images that release 0.1.0 chose for the run in `folder`.

    Returns:
        None for a data set that has no images to train on, and so cannot be the run's.
    """
    if not dataset.splits.keys() & {"train", "trainval"}:
        return None
    if saved := saved_source(folder):
        source = replace(source, val_share=saved.val_share, train_split=saved.train_split)
    _, train = training_images(dataset, source)
    if source.val_share == 0:
        return train, train
    val, test = dataset.splits.get("val"), dataset.splits.get("test")
    train = _without(train, test)
    if val is not None and val.listed_in(train).mean() <= 0.5 and (source.val or val.listed_in(test).mean() <= 0.5):
        val = _without(val, test)
        return _without(train, val), val

    hashes = np.array([fingerprint(path) for path in train.paths.tolist()])
    of_labelled = np.unique(hashes[np.diff(train.starts) > 0])
    distinct = of_labelled if len(of_labelled) > 1 else np.unique(hashes)
    if len(distinct) < 2:
        return train, train
    held = hashes <= np.clip(source.val_share, distinct[0], distinct[-2])
    return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))


def _without(records: Records, other: Records | None) -> Records:
    shared = records.listed_in(other)
    return records if shared.all() else records.take(np.flatnonzero(~shared))
