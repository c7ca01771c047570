import numpy as np
import pytest

from detector.metrics.errors import Error, confusion_matrix, error_costs, unlabelled, worst_misses
from detector.metrics.matching import match
from tests.metrics.scenes import CAT, DOG, found, random_split, record, square

TWO_CATS_AND_A_DOG = record((CAT, square(0)), (CAT, square(1)), (DOG, square(2)))
CAT_0, CAT_1, DOG_2 = (CAT, square(0), 0.9), (CAT, square(1), 0.5), (DOG, square(2), 0.5)


def costs(truth, *rows):
    return {kind: pytest.approx(cost) for kind, cost in error_costs(match([truth], [found(*rows)]), 3).items() if cost}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([CAT_0, CAT_1, DOG_2], {}),
        # A wrong detection between the cats' hits leaves their AP at (1 + 2/3) / 2, which is 1/12 off the mean.
        ([CAT_0, CAT_1, DOG_2, (CAT, square(0, shift=1), 0.7)], {Error.DUPLICATE: 1 / 12}),
        ([CAT_0, CAT_1, DOG_2, (CAT, square(9), 0.7)], {Error.BACKGROUND: 1 / 12}),
        ([CAT_0, CAT_1, DOG_2, (CAT, square(2, shift=5), 0.7)], {Error.WRONG_CLASS_AND_POOR_BOX: 1 / 12}),
        ([CAT_0, CAT_1, DOG_2, (CAT, square(0, shift=5), 0.7)], {Error.POOR_BOX: 1 / 12}),
        ([CAT_0, CAT_1, DOG_2, (CAT, square(2), 0.7)], {Error.WRONG_CLASS: 1 / 12}),
        # One cat of two is AP 1/2. However many poor boxes lie on the other, one becomes its hit.
        ([CAT_0, DOG_2], {Error.MISSED: 1 / 4}),
        ([CAT_0, DOG_2, (CAT, square(1, shift=5), 0.7), (CAT, square(1, shift=6), 0.6)], {Error.POOR_BOX: 1 / 4}),
        # Called a dog, the second cat also halves the dog's AP.
        ([CAT_0, DOG_2, (DOG, square(1), 0.7)], {Error.WRONG_CLASS: 1 / 2}),
        ([CAT_0, CAT_1, DOG_2, (CAT, square(9), 0.1)], {}),
        ([], {Error.MISSED: 1}),
    ],
)
def test_costs_on_paper(rows, expected):
    assert costs(TWO_CATS_AND_A_DOG, *rows) == expected


def test_each_kind_is_mended_alone():
    """Background, hit, poor box among three cats is AP 1/6. Mended: 1/3; (2/3 + 2/3) / 3; and 1/2 of two cats."""
    truth = record(*((CAT, square(place)) for place in range(3)))
    rows = (CAT, square(9), 0.9), (CAT, square(0), 0.8), (CAT, square(1, shift=5), 0.7)
    assert costs(truth, *rows) == {Error.BACKGROUND: 1 / 6, Error.POOR_BOX: 4 / 9 - 1 / 6, Error.MISSED: 1 / 12}


def test_a_detection_inside_a_crowd_of_its_class_is_no_error():
    truth = record((CAT, square(9)), (CAT, [0, 0, 100, 100]), ignore=[1])
    assert costs(truth, (CAT, square(1), 0.9), (CAT, square(9), 0.8)) == {}


def test_confusion_on_paper():
    rows = CAT_0, (CAT, square(0), 0.8), (DOG, square(1), 0.7), (DOG, square(1), 0.6), (DOG, square(2), 0.1)
    matrix = confusion_matrix(match([TWO_CATS_AND_A_DOG], [found(*rows)]), 2, conf=0.25)
    assert matrix.tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]


def test_confusion_counts_every_box_and_detection_once():
    matches = match(*random_split(3))
    matrix = confusion_matrix(matches, 3, conf=0.5)
    judged = (matches.hit | matches.wrong) & (matches.scores >= 0.5)
    assert matrix.sum(axis=1)[:3].tolist() == matches.box_counts(3).tolist()
    assert matrix.sum(axis=0)[:3].tolist() == np.bincount(matches.labels[judged]).tolist()


def test_galleries_take_the_worst_of_each_image():
    large = [0, 100, 300, 400]
    records = [record((CAT, large)), record((CAT, square(0)), (CAT, large)), record((CAT, square(0)))]
    detections = [
        found((DOG, square(9), 0.6), (CAT, large, 0.1)),
        found((DOG, square(9), 0.8), (DOG, square(8), 0.7)),
        found(CAT_0, (DOG, square(9), 0.1)),
    ]
    matches = match(records, detections)
    assert worst_misses(matches, conf=0.25, limit=9) == [(1, 2), (0, 0)]
    assert matches.scores[unlabelled(matches, conf=0.25, limit=9)] == pytest.approx([0.8, 0.6])
