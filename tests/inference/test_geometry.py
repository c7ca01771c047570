import numpy as np
import pytest
from PIL import Image

from detector.data.tiles import OVERLAP, windows
from detector.inference.postprocess import Found
from detector.inference.preprocess import prepare
from detector.inference.seams import merge_tiles
from detector.media.resizing import PAD, fitted, resize
from detector.model.darknet_files import load_darknet, save_darknet
from tests.inference.models import blob_detector, save, scene, small_network


def test_fitted():
    assert fitted(500, 375, 416) == (416, 312)
    assert fitted(50, 100, (224, 320)) == (112, 224)
    assert fitted(10_000, 2, 320) == (320, 1)


@pytest.mark.parametrize("side", [400, 500, 750, 1300])
def test_shrinking_loses_no_thin_line(side):
    for column in range(100, 116):
        image = np.zeros((8, side, 3), np.uint8)
        image[:, column] = 255
        assert resize(image, 100, 4)[0, :, 0].any()


def test_letterbox_pads_to_the_next_multiple_only():
    [view] = prepare(np.zeros((375, 500, 3), np.uint8), blob_detector(size=416).spec).views
    assert view.pixels.shape == (320, 416, 3)
    assert (view.pixels[:312] == 0).all()
    assert (view.pixels[312:] == PAD).all()


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"size": 320}, (224, 320)),
        ({"size": 320, "letterbox": False}, (320, 320)),
        ({"size": (160, 320)}, (160, 256)),
        ({"size": (160, 320), "letterbox": False}, (160, 320)),
    ],
)
def test_boxes_come_back_in_pixels_of_the_picture(settings, shape, tmp_path):
    detector, box = blob_detector(**settings), (300, 200, 1100, 900)
    [found] = detector.predict(save(tmp_path / "large.jpg", scene(1500, 1000, [box])))  # decoded at reduced scale
    assert detector.runtime.shapes == [shape]
    np.testing.assert_allclose(found.boxes, [box], atol=7)


def test_boxes_are_in_the_picture_as_displayed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene(200, 300, [(20, 40, 90, 250)]))).save(tmp_path / "turned.jpg", exif=exif)
    [found] = blob_detector(size=320).predict(tmp_path / "turned.jpg")
    assert found.size == (200, 300)
    np.testing.assert_allclose(found.boxes, [(20, 40, 90, 250)], atol=2)


@pytest.mark.parametrize(("width", "height"), [(1000, 700), (257, 256), (100, 900), (50, 60)])
def test_windows_cover_the_picture_and_overlap(width, height):
    tiles, seen = windows(width, height, 256), np.zeros((height, width), bool)
    for x1, y1, x2, y2 in tiles:
        seen[y1:y2, x1:x2] = True
    assert seen.all()
    assert (tiles[:, 2:] - tiles[:, :2] == (min(width, 256), min(height, 256))).all()
    assert (np.diff(np.unique(tiles[:, 0])) <= 256 * (1 - OVERLAP) + 1).all()


@pytest.mark.parametrize("side", [6, 30, 70, 150, 420])
def test_tiles_give_each_object_once_and_whole(side):
    """Objects smaller than the overlap, larger than it, and larger than a tile, at every offset from the seams."""
    corners = [(x, y) for x in range(0, 900 - side, side + 13) for y in range(0, 700 - side, side + 29)]
    boxes = [(x, y, x + side, y + side) for x, y in corners]
    [found] = blob_detector(size=256, tile=256).predict(scene(900, 700, boxes))
    assert sorted(map(tuple, found.boxes.tolist())) == boxes


def test_tiles_keep_objects_of_two_classes_apart():
    boxes = [(100, 50, 400, 120), (110, 55, 390, 110)]
    [found] = blob_detector(size=256, tile=256).predict(scene(450, 200, boxes, [0, 2]))
    assert sorted(zip(found.labels.tolist(), map(tuple, found.boxes.tolist()), strict=True)) == [
        (0, boxes[0]),
        (2, boxes[1]),
    ]


def test_an_object_seen_twice_keeps_its_better_box():
    seen = [([82, 10, 96, 30], 0.6), ([83, 11, 97, 31], 0.8)]
    parts = [Found(np.array([box], float), np.array([score]), np.array([0])) for box, score in seen]
    merged = merge_tiles(parts, np.array([[0, 0, 100, 100], [80, 0, 180, 100]]), 0.45)
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([[83, 11, 97, 31]], [0.8])


@pytest.mark.parametrize(("width", "height", "inside"), [(500, 333, np.s_[69:346]), (333, 500, np.s_[:, 69:346])])
def test_darknet_weights_are_padded_as_darknet_pads_them(tmp_path, width, height, inside):
    """333 * 416 // 500 is 277, which leaves (416 - 277) // 2 = 69 before the picture."""
    save_darknet(small_network(size=416), tmp_path / "ours.weights")
    (cfg := tmp_path / "theirs.cfg").write_text("# Testing\n" + (tmp_path / "ours.cfg").read_text())
    theirs = load_darknet(tmp_path / "ours.weights", cfg)
    expected = np.full((416, 416, 3), 128, np.uint8)
    expected[inside] = 0
    [view] = prepare(np.zeros((height, width, 3), np.uint8), theirs.spec).views
    assert np.array_equal(view.pixels, expected)
    np.testing.assert_allclose(
        view.to_picture(np.array([[208, 208, 416, 416]])), [[width / 2, height / 2, width, height]], atol=1
    )

    save_darknet(theirs, tmp_path / "again.weights")
    assert load_darknet(tmp_path / "again.weights").spec.centred
    assert not load_darknet(tmp_path / "ours.weights").spec.centred
