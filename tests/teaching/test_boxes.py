"""Cases that are worked out on paper."""

from pathlib import Path

import numpy as np
import pytest

from detector.datasets.records import Record
from detector.inference.result import Result
from detector.teaching.boxes import pseudo_labelled, with_regions

CAT, SOFA = 0, 1


def test_the_threshold_divides_boxes_from_regions():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [1, 0, 11, 10]], np.float32)
    scores, labels = np.array([0.9, 0.5, 0.49, 0.4], np.float32), np.array([CAT, SOFA, CAT, SOFA])
    photo = pseudo_labelled(Result(boxes, scores, labels, ("cat", "sofa"), "a.jpg", (60, 20)), conf=0.5)
    assert (photo.path, photo.width, photo.height) == (Path("a.jpg"), 60, 20)
    assert photo.boxes.tolist() == boxes[:3].tolist()  # the last is another guess at the first
    assert (photo.labels.tolist(), photo.ignore.tolist()) == ([CAT, SOFA, CAT], [False, False, True])


@pytest.mark.parametrize(
    ("region", "label", "is_added"),
    [
        ((10, 10, 20, 29), SOFA, False),  # an IoU of 100 / 190
        ((10, 10, 20, 31), SOFA, True),  # 100 / 210: the sofa that the cat lies on
        ((10, 10, 20, 31), CAT, False),  # a loose box around the cat
        ((14, 10, 60, 20), CAT, False),  # it covers 60% of the cat
        ((16, 10, 60, 20), CAT, True),  # 40%: a second cat
    ],
)
def test_another_guess_at_a_box_is_not_ignored(region, label, is_added):
    cat = np.array([[10, 10, 20, 20]], np.float32)
    image = Record(Path("a.jpg"), "a", 64, 64, cat, np.array([CAT]), np.array([False]))
    image = with_regions(image, np.array([region], np.float32), np.array([label]))
    assert image.boxes.tolist() == [[10, 10, 20, 20]] + [list(region)] * is_added
    assert image.ignore.tolist() == [False] + [True] * is_added
