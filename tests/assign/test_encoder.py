from itertools import product

import numpy as np
import pytest
import torch

from detector.assign.encoder import LabelEncoder
from detector.boxes.anchors import Scale
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from tests.assign.scenes import answers, grid_boxes, iou, labelled, scattered_boxes, shuffled, yolov3_scales


def one_image(*boxes):
    return PaddedBoxes.of([torch.tensor(boxes).float().view(-1, 4)], [torch.arange(len(boxes))])


def slowly(boxes, labels, scales, height, width, extra_iou):
    """{prior: box}, by looking at every anchor of every cell for every box."""
    pairs = []
    for place, k in enumerate(sorted(range(len(boxes)), key=lambda k: (boxes[k], labels[k]))):
        x1, y1, x2, y2 = boxes[k]
        prior = 0
        for level, scale in enumerate(scales):
            rows, columns = height // scale.stride, width // scale.stride
            x, y = (x1 + x2) / 2 / scale.stride, (y1 + y2) / 2 / scale.stride
            for row, column, (n, anchor) in product(range(rows), range(columns), enumerate(scale.anchors)):
                off_x, off_y = column != min(int(x), columns - 1), row != min(int(y), rows - 1)
                distance = max(off_x * abs(x - column - 0.5), off_y * abs(y - row - 0.5))
                if distance < scale.scale_x_y / 2:
                    fit, step = iou((0, 0, x2 - x1, y2 - y1), (0, 0, *anchor)), off_x + 2 * off_y
                    pairs.append((step > 0, -fit, place, level, n, step, k, prior))
                prior += 1
    owners = {}
    for *_, k, prior in sorted(pairs):
        if k not in owners.values():
            owners.setdefault(prior, k)
    for _, misfit, *_, step, k, prior in sorted(pairs):
        if extra_iou is not None and -misfit > extra_iou and step < 3:
            owners.setdefault(prior, k)
    return owners


@pytest.mark.parametrize("scale_x_y", [1.0, 1.5, 2.0])
@pytest.mark.parametrize("extra_iou", [None, 0.3])
def test_agrees_with_the_slow_version(scale_x_y, extra_iou):
    scales = [Scale(32, ((16, 24), (24, 16)), scale_x_y), Scale(16, ((8, 8),), scale_x_y)]
    for seed in range(25):
        rng = np.random.default_rng(seed)
        images = [grid_boxes(rng, 20, side=5), scattered_boxes(rng, rng.integers(8), 64, 96, (2, 40))]
        truth = labelled(rng, images)
        image, prior, box = LabelEncoder(extra_iou).positives(truth, scales, 64, 96)
        for n, boxes in enumerate(images):
            wanted = slowly(boxes.tolist(), truth.labels[n].tolist(), scales, 64, 96, extra_iou)
            found = zip(prior[image == n].tolist(), box[image == n].tolist(), strict=True)
            assert sorted(found) == sorted(wanted.items()), seed


@pytest.mark.parametrize("extra_iou", [None, 0.3])
def test_a_crowd_loses_no_box_shares_no_slot_and_has_no_order(extra_iou):
    scales, encoder = yolov3_scales(), LabelEncoder(extra_iou)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth = labelled(rng, [scattered_boxes(rng, 300, 224, 320), grid_boxes(rng, 60, side=12)])
        positives = encoder.positives(truth, scales, 224, 320)
        assert positives.lost(truth) == 0
        assert len(answers(positives, truth)) == len(positives.prior)
        assert extra_iou or len(positives.prior) == 360
        other = shuffled(rng, truth)
        assert answers(encoder.positives(other, scales, 224, 320), other) == answers(positives, truth)
        centres = Priors.of(scales, 224, 320).take(positives.prior).encode(truth.boxes[positives.image, positives.box])
        assert ((centres[:, :2] >= 0) & (centres[:, :2] <= 1)).all()


def test_the_better_fit_keeps_a_slot_and_the_other_takes_its_next_best():
    truth = one_image((30, 20, 90, 70), (29, 22, 91, 67))  # 60 x 50, and exactly the anchor 62 x 45
    _, prior, box = LabelEncoder().positives(truth, yolov3_scales(), 224, 320)
    priors = Priors.of(yolov3_scales(), 224, 320).take(prior[box.argsort()])
    assert priors.anchors.tolist() == [[30, 61], [62, 45]]
    assert priors.centres.tolist() == [[56, 40], [56, 40]]


@pytest.mark.parametrize(("scale_x_y", "slots"), [(1.0, 9), (2.0, 36)])
def test_boxes_beyond_the_slots_in_reach_are_counted(scale_x_y, slots):
    truth = one_image(*[(50, 50, 72, 72)] * 40)
    assert LabelEncoder().positives(truth, yolov3_scales(scale_x_y), 128, 128).lost(truth) == 40 - slots


def test_a_centre_on_the_far_edge_falls_in_the_last_cell():
    _, prior, _ = LabelEncoder().positives(one_image((315, 217.5, 325, 230.5)), yolov3_scales(), 224, 320)
    assert Priors.of(yolov3_scales(), 224, 320).centres[prior].tolist() == [[316, 220]]


def test_no_boxes_give_no_positives():
    positives = LabelEncoder(0.3).positives(one_image(), yolov3_scales(), 64, 64)
    assert [(len(part), part.dtype) for part in positives] == [(0, torch.int64)] * 3


@pytest.mark.parametrize("scale_x_y", [3.0, 4.0, 5.0, 8.0])
def test_a_wide_reach_adds_every_cell_inside_the_box_that_reaches_its_centre(scale_x_y):
    scales = [Scale(16, ((80, 60), (4, 4)), scale_x_y)]
    priors, narrow = Priors.of(scales, 160, 192), [Scale(16, scales[0].anchors, 2.0)]
    for box in scattered_boxes(np.random.default_rng(0), 40, 160, 192, (50, 110)).tolist():
        centre, half = (torch.tensor(box[2:]) + torch.tensor(box[:2])) / 2, torch.tensor(box).view(2, 2).diff(dim=0) / 2
        offsets = (priors.centres - centre).abs()
        is_wanted = ((offsets < half) & (offsets < 0.9 * 8 * scale_x_y)).all(dim=1) & (priors.anchors[:, 0] == 80)
        nearest = LabelEncoder(0.1).positives(one_image(box), narrow, 160, 192).prior
        found = LabelEncoder(0.1).positives(one_image(box), scales, 160, 192).prior
        assert sorted(found.tolist()) == sorted({*nearest.tolist(), *is_wanted.nonzero()[:, 0].tolist()})


def test_a_crowd_with_a_wide_reach_shares_no_prior_and_has_no_order():
    rng, scales = np.random.default_rng(0), [Scale(16, ((30, 30), (16, 24)), 5.0), Scale(8, ((8, 8),), 5.0)]
    truth = labelled(rng, [scattered_boxes(rng, 60, 224, 320)])
    positives, other = LabelEncoder(0.2).positives(truth, scales, 224, 320), shuffled(rng, truth)
    assert positives.lost(truth) == 0
    assert len(set(positives.prior.tolist())) == len(positives.prior)
    assert answers(LabelEncoder(0.2).positives(other, scales, 224, 320), other) == answers(positives, truth)
