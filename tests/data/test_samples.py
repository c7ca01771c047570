import shutil

import numpy as np
import pytest

from detector.data.augment.base import ignored
from detector.data.cache import ImageCache
from detector.data.samples import Samples
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError


def training_records(root):
    return read_dataset(DataSource(root=root)).splits["train"]


def test_the_cache_stays_within_its_budget_and_changes_no_pixel(shapes):
    records = training_records(shapes)
    zooms, budget = np.full(len(records), 0.5), 5 * 48 * 48 * 3 + 100
    cached, plain = ImageCache(records, zooms, budget, shared=True), ImageCache(records, zooms, 0, shared=False)
    for index in [*range(len(records))] * 2:
        assert (cached[index] == plain[index]).all()
    assert cached.pixels.numel() <= budget
    assert cached.filled.tolist() == [True] * 5


def test_tiles_are_cut_before_any_resizing_and_keep_their_boxes(shapes):
    samples, rng, seen = Samples(training_records(shapes), 64, tile=64), np.random.default_rng(0), 0
    assert len(samples) == 4 * 20
    for index in range(len(samples)):
        image, boxes = samples.get(index, rng)
        assert image.shape == (64, 64, 3)
        for x1, y1, x2, y2 in (boxes[(boxes[:, 4] == 1) & ~ignored(boxes), :4] * 64).round().astype(int):
            assert (image[y1:y2, x1:x2].max(axis=2) > 100).mean() > 0.95  # a square fills its box
            seen += 1
    assert seen > 10


def test_one_vanished_image_is_survived_but_not_a_vanished_folder(shapes, tmp_path):
    records = training_records(shutil.copytree(shapes, tmp_path / "copy"))
    samples, rng = Samples(records, 64), np.random.default_rng(0)
    shutil.rmtree(tmp_path / "copy/images")
    assert len(samples.get(0, rng).boxes) == 0
    with pytest.raises(UserError, match="cannot be read any more"):
        [samples.get(index, rng) for index in range(len(samples))]
