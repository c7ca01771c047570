import numpy as np
import pytest

from detector.boxes.nms import nms, overlaps
from detector.errors import UserError
from detector.inference.postprocess import Candidates, Postprocess, select


def obvious_nms(boxes, labels, iou):
    close, kept = overlaps(boxes, boxes) > iou, []
    for box in range(len(boxes)):
        if not any(close[box, better] and labels[box] == labels[better] for better in kept):
            kept.append(box)
    return kept


def candidates(boxes, scores):
    return Candidates(np.array(boxes, np.float32), np.array(scores, np.float32))


def test_overlaps_on_paper():
    others = np.array([[5, 0, 15, 10], [10, 10, 20, 20], [3, 3, 3, 3]])
    np.testing.assert_allclose(overlaps(np.array([[0, 0, 10, 10]]), others), [[1 / 3, 0, 0]])


@pytest.mark.parametrize(
    ("count", "classes", "limit"), [(0, 1, 5), (1, 1, 5), (700, 1, 999), (700, 4, 999), (700, 4, 150)]
)
def test_nms_agrees_with_the_obvious_loop(count, classes, limit):
    rng = np.random.default_rng(count)
    near = rng.uniform(0, 150, (count, 2))
    boxes, labels = np.hstack([near, near + rng.uniform(20, 50, (count, 2))]), rng.integers(classes, size=count)
    assert nms(boxes, labels, 0.4, limit).tolist() == obvious_nms(boxes, labels, 0.4)[:limit]


def test_a_suppressed_box_suppresses_nothing():
    chain = np.array([[3 * n, 0, 3 * n + 10, 10] for n in range(300)], float)
    assert nms(chain, None, 0.5, 1000).tolist() == list(range(0, 300, 2))


def test_users_see_one_class_for_an_object_and_ap_gets_every_guess():
    twins = candidates([[0, 0, 100, 100], [1, 1, 100, 100], [0, 0, 100, 70]], [[0.8, 0.5, 0], [0, 0.6, 0], [0, 0, 0.7]])
    assert select(twins, Postprocess(0.25)).labels.tolist() == [0, 2]
    assert select(twins, Postprocess(0.001)).labels.tolist() == [0, 2, 1]
    assert select(twins, Postprocess(0.25, multi_label=True)).labels.tolist() == [0, 2, 1]


def test_a_crowd_survives_a_flood_of_weak_candidates():
    near = 20 * np.indices((40, 25)).reshape(2, -1).T
    scores = np.random.default_rng(0).uniform(0.002, 0.01, (1000, 600))
    scores[:, 7] = 0.9
    found = select(candidates(np.hstack([near, near + 15]), scores), Postprocess(0.001, max_det=1100))
    assert (found.labels[:1000] == 7).all()
    assert len(found.labels) == 1100


@pytest.mark.parametrize("bad", [{"conf": 25}, {"conf": float("nan")}, {"nms_iou": -1}, {"max_det": 0}])
def test_settings_are_checked(bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        Postprocess(**bad)
