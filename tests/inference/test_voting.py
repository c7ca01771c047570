import numpy as np
import pytest
import torch

from detector import Detector
from detector.boxes.nms import overlaps
from detector.inference.postprocess import Postprocess, select
from tests.inference.models import photo, small_network
from tests.inference.test_postprocess import candidates


def test_a_vote_on_paper():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 12.5], [0, 0, 10, 9], [0, 0, 10, 11], [4, 0, 14, 10]]
    scores = [[0.8, 0], [0.6, 0], [0.3, 0], [0, 0.1], [0.7, 0]]  # the last three: too weak, another class, too far
    own, other = (1 - 0.5) * (0.8 - 0.4), (0.8 - 0.5) * (0.6 - 0.4)
    found = select(candidates(boxes, scores), Postprocess(0.65), voting=True)
    bottom = (10 * own + 12.5 * other) / (own + other)
    np.testing.assert_allclose(found.boxes, [[0, 0, 10, bottom], [4, 0, 14, 10]], atol=1e-5)
    np.testing.assert_allclose(found.scores, [0.8, 0.7])


@pytest.mark.parametrize("nms_iou", [0.2, 0.45, 0.7])
def test_a_crowd_is_placed_better_and_still_obeys_nms(nms_iou):
    rng = np.random.default_rng(0)
    corners = 40 * np.indices((15, 15)).reshape(2, -1).T
    truth = np.hstack([corners, corners + 20])
    noisy = candidates(truth.repeat(9, axis=0) + rng.normal(0, 1.5, (2025, 4)), rng.uniform(0.5, 0.9, (2025, 1)))
    plain, voted = (select(noisy, Postprocess(0.25, nms_iou), voting).boxes for voting in (False, True))
    assert overlaps(voted, truth).max(axis=1).mean() > overlaps(plain, truth).max(axis=1).mean() + 0.02
    assert np.triu(overlaps(voted, voted), 1).max() <= nms_iou


def test_a_box_of_no_area_stays_where_it_is():
    assert select(candidates([[5, 5, 5, 9]], [[0.9]]), Postprocess(0.25), voting=True).boxes.tolist() == [[5, 5, 5, 9]]


def test_raising_conf_drops_boxes_and_moves_none():
    detector = Detector.from_network(small_network(voting=True), torch.float32)
    [many], [few] = (detector.predict([photo()], conf) for conf in (0.06, 0.3))
    assert 0 < len(few) < len(many)
    np.testing.assert_allclose(few.boxes, many.boxes[: len(few)], atol=1e-3)
