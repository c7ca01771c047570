import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.inference.models import CLASSES, blob_detector, save, scene

BOXES = [[50, 40, 150, 90], [160, 10, 190, 30]]
PIXELS = scene(224, 128, BOXES, [0, 2])


@pytest.fixture
def found(tmp_path):
    return blob_detector(size=224).predict(save(tmp_path / "a.png", PIXELS))[0]


@pytest.mark.parametrize("index", [np.array([False, True]), [False, True], [1], 1, -1, slice(1, None)])
def test_indexing_selects_detections_of_the_same_picture(found, index):
    chosen = found[index]
    assert (chosen.boxes.tolist(), chosen.names, chosen.picture) == ([BOXES[1]], [CLASSES[2]], found.picture)


def test_an_empty_selection_is_a_result_too(found):
    nothing = found[found.scores > 1]
    assert (nothing.boxes.shape, nothing.crops(), nothing.to_dict()["detections"]) == ((0, 4), [], [])
    assert len(found[[]]) == 0


def test_crops_hold_the_objects(found):
    red, blue = found.crops()
    assert (red.shape, blue.shape) == ((50, 100, 3), (20, 30, 3))
    assert (red == (255, 0, 0)).all()
    assert (blue == (0, 0, 255)).all()


def test_json_has_the_form_of_predictions_json(found):
    detections = [{"box": BOXES[0], "score": 0.9, "name": "red"}]
    assert json.loads(found[0].to_json()) == {"image": str(found.picture), "detections": detections}
    assert blob_detector(size=224).predict(PIXELS)[0].to_dict()["image"] is None


def test_supervision_gets_boxes_names_and_ids(found):
    pytest.importorskip("supervision")
    *_, last = blob_detector(size=224).stream([PIXELS] * 3, track=True)
    converted = last.to_supervision()
    assert (converted.xyxy.tolist(), converted.class_id.tolist()) == (BOXES, [0, 2])
    assert (converted.tracker_id.tolist(), converted["class_name"].tolist()) == ([1, 2], last.names)
    assert found[[]].to_supervision().is_empty()


def test_a_result_plots_itself(found):
    assert repr(found[0]) == "<Result 224x128: 1 red>"
    assert (np.asarray(found.plot()) != PIXELS).any()
    assert Image.open(BytesIO(found._repr_jpeg_())).size == (224, 128)
