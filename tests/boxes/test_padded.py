import numpy as np

from tests.assign.scenes import grid_boxes, labelled


def test_padding_is_marked_and_has_no_area():
    rng = np.random.default_rng(0)
    truth = labelled(rng, [grid_boxes(rng, count) for count in (1, 0, 2)])
    assert truth.valid.tolist() == [[True, False], [False, False], [True, True]]
    assert not truth.boxes[~truth.valid].any()


def test_the_canonical_order_is_by_corners_and_then_label():
    rng = np.random.default_rng(0)
    truth = labelled(rng, [grid_boxes(rng, 50, side=2, longest=2) for _ in range(2)])
    for boxes, labels, order in zip(*(part.tolist() for part in (*truth, truth.canonical_order())), strict=True):
        assert order == sorted(range(50), key=lambda k: (boxes[k], labels[k]))
