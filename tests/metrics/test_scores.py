import json

import pytest
import torch

from detector.metrics.scores import score
from tests.metrics.scenes import BIRD, CAT, CLASSES, DOG, found, random_split, record, square

pytestmark = pytest.mark.filterwarnings("error")


def test_one_class():
    scores = score([record((CAT, square(0)), (CAT, square(1)))], [found((CAT, square(0), 0.8))], ["cat"])
    assert (scores.map, scores.voc_map) == (pytest.approx(51 / 101), 0.5)


def test_a_class_with_no_boxes_is_left_out_of_the_mean():
    truth = record((CAT, square(0)), (BIRD, square(2)), ignore=[1])
    scores = score([truth], [found((DOG, square(1), 0.9), (CAT, square(0), 0.8))], CLASSES)
    assert list(scores.per_class) == ["cat"]
    assert [scores.map, scores.voc07_map, scores.voc_map] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    ("records", "detections"),
    [([], []), ([record()], [found((CAT, square(0), 0.9))]), ([record((CAT, square(0)))], [found()])],
    ids=["no images", "no boxes", "no detections"],
)
def test_nothing_to_score_gives_zero(records, detections):
    scores = score(records, detections, CLASSES)
    assert [scores.map, scores.map_50, scores.map_75, scores.voc07_map, scores.voc_map] == [0] * 5
    assert scores.best_conf == 0.25


def test_scoring_is_quiet_and_gives_plain_values(capfd):
    document = score(*random_split(0), CLASSES).as_dict()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert capfd.readouterr() == ("", "")


def test_a_process_group_is_left_alone(monkeypatch):
    records, detections = random_split(0)
    alone = score(records, detections, CLASSES)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)  # any collective would now raise
    assert score(records, detections, CLASSES) == alone


@pytest.mark.parametrize(("boxes", "expected"), [(40, 0.5), (29, 0.25)])
def test_best_confidence(boxes, expected):
    """Of 40 boxes: F1 is 40/60 at 0.8, 58/70 at 0.6, and 60/90 at 0.4, where the hit comes before its equals."""
    truth = record(*((CAT, square(place)) for place in range(boxes)))
    hits = [(CAT, square(place), 0.8 if place < 20 else 0.6 if place < 29 else 0.4) for place in range(30)]
    wrong = [(CAT, square(99), 0.6)] + [(CAT, square(99), 0.4)] * 19
    assert score([truth], [found(*hits, *wrong)], CLASSES).best_conf == pytest.approx(expected)


def test_precision_and_recall_at_a_threshold_on_paper():
    """At 0.5, two of three cats are found among four detections. The dog's only detection is too unsure."""
    truth = record(*((CAT, square(place)) for place in range(3)), (DOG, square(3)))
    cats = [(CAT, square(place), confidence) for place, confidence in enumerate([0.9, 0.5, 0.4, 0.8, 0.7])]
    scores = score([truth], [found(*cats, (DOG, square(3), 0.3))], CLASSES, threshold=0.5)
    cat, dog = scores.per_class.values()
    assert (cat.precision, cat.recall, cat.f1) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert (dog.precision, dog.recall, dog.f1) == (0, 0, 0)
    assert (scores.precision, scores.recall, scores.f1, scores.threshold) == (0.5, 0.5, 0.5, 0.5)
