import os

import numpy as np
import pytest
from PIL import Image

from detector.datasets.splits import thumbnails


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTOR_CACHE", str(tmp_path / "cache"))
    for shade in (10, 20, 30):
        Image.new("L", (40, 40), shade).save(tmp_path / f"{shade}.bmp")
    return [str(tmp_path / f"{shade}.bmp") for shade in (10, 20, 30)]


def as_a_new_process(monkeypatch, paths):
    """Return the shade of each thumbnail, and how many images were decoded."""
    decoded, read_image = [], thumbnails.read_image
    with monkeypatch.context() as patch:
        patch.setattr(thumbnails, "_in_memory", {})
        patch.setattr(thumbnails, "read_image", lambda path, side: decoded.append(path) or read_image(path, side))
        thumbnails.read_thumbnails(paths)
        fingerprints, pixels = thumbnails.read_thumbnails(paths)
    assert np.array_equal(fingerprints, [thumbnails.fingerprint(path) for path in paths])
    return pixels[:, 0, 0].tolist(), len(decoded)


def test_a_later_process_decodes_only_what_has_changed(paths, monkeypatch):
    assert as_a_new_process(monkeypatch, paths) == ([10, 20, 30], 3)
    assert as_a_new_process(monkeypatch, paths) == ([10, 20, 30], 0)
    Image.new("L", (40, 40), 99).save(paths[1])
    os.utime(paths[1], (0, 0))
    assert as_a_new_process(monkeypatch, paths) == ([10, 99, 30], 1)


@pytest.mark.parametrize("obstacle", ["cache", f"cache/{thumbnails.DATABASE}"])
def test_an_unusable_cache_only_costs_time(tmp_path, paths, monkeypatch, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("neither a folder nor a database")
    assert as_a_new_process(monkeypatch, paths) == ([10, 20, 30], 3)


def test_the_cache_keeps_only_the_latest_images(paths, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_STORED", 2)
    as_a_new_process(monkeypatch, paths)
    assert as_a_new_process(monkeypatch, paths[1:]) == ([20, 30], 0)
    assert as_a_new_process(monkeypatch, paths[:1]) == ([10], 1)
