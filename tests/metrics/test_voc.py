import pytest
import torch

from detector.metrics import matching
from detector.metrics.matching import match
from detector.metrics.scores import score
from detector.metrics.voc import VocAP
from tests.metrics.scenes import CAT, CLASSES, found, random_split, record, square


def test_both_rules_on_paper():
    """Hit, wrong, wrong, hit, hit of four boxes: precision 1, 1/2 and 3/5, interpolated to 1, 3/5 and 3/5."""
    truth = record(*((CAT, square(place)) for place in range(4)))
    answer = found(*((CAT, square(place), 0.9 - rank / 10) for rank, place in enumerate([0, 0, 9, 1, 2])))
    scores = score([truth], [answer], CLASSES)
    assert scores.voc_map == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert scores.voc07_map == pytest.approx((3 * 1 + 5 * 0.6) / 11)


def test_a_recall_of_three_tenths_reaches_the_fourth_point():
    truth = record(*((CAT, square(place)) for place in range(10)))
    answer = found(*((CAT, square(place), 0.9) for place in range(3)))
    assert score([truth], [answer], CLASSES).voc07_map == pytest.approx(4 / 11)


def test_an_iou_of_exactly_a_half_is_a_hit_for_coco_only():
    scores = score([record((CAT, [0, 0, 10, 10]))], [found((CAT, [0, 0, 10, 5], 0.9))], CLASSES)
    assert (scores.voc_map, scores.map_50) == (0, pytest.approx(1))


def test_difficult_objects_are_neither_wanted_nor_wrong():
    truth = record((CAT, square(0)), (CAT, square(1)), (CAT, square(2)), ignore=[1, 2])
    scores = score([truth], [found((CAT, square(1), 0.9), (CAT, square(1), 0.8), (CAT, square(0), 0.7))], CLASSES)
    assert (scores.voc_map, scores.per_class["cat"].boxes) == (1, 1)


def test_a_detection_whose_nearest_box_is_taken_gets_no_second_choice():
    truth = record((CAT, square(0)), (CAT, square(0, shift=2)))
    scores = score([truth], [found((CAT, square(0), 0.9), (CAT, square(0), 0.8))], CLASSES)
    assert (scores.voc_map, scores.map_50) == (0.5, pytest.approx(1))


def test_batches_and_chunks_change_nothing(monkeypatch):
    records, detections = random_split(2)
    whole, in_parts = VocAP(3), VocAP(3)
    whole.update(match(records, detections))
    monkeypatch.setattr(matching, "MAX_PAIRS", 20)
    for start in range(0, len(records), 5):
        in_parts.update(match(records[start : start + 5], detections[start : start + 5]))
    torch.testing.assert_close(in_parts.compute(), whole.compute())
