import numpy as np

from detector.boxes.anchors import fit_anchors, shape_iou


def test_shape_iou_on_paper():
    assert shape_iou(np.array([[2.0, 4], [0, 3]]), np.array([[4.0, 2], [2, 4]])).tolist() == [[1 / 3, 1], [0, 0]]


def test_finds_the_clusters_in_any_order():
    rng, centres = np.random.default_rng(0), np.array([[0.02, 0.04], [0.2, 0.05], [0.5, 0.7]])
    shapes = np.repeat(centres, [500, 200, 100], axis=0) * rng.uniform(0.9, 1.1, (800, 2))
    anchors = fit_anchors(shapes, 3)
    np.testing.assert_allclose(anchors, centres, rtol=0.05)
    np.testing.assert_array_equal(fit_anchors(rng.permutation(shapes), 3), anchors)


def test_a_single_box_gives_distinct_anchors_around_it():
    box = np.array([[0.1, 0.2]])
    anchors = fit_anchors(box, 9)
    assert (np.diff(anchors.prod(axis=1)) > 0).all()
    assert shape_iou(box, anchors).min() > 0.6
