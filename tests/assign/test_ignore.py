import numpy as np
import pytest
import torch

from detector.assign import overlaps
from detector.assign.ignore import ignore_mask
from detector.boxes.iou import pairwise_iou
from detector.boxes.priors import Priors
from tests.assign.scenes import grid_boxes, iou, labelled, scattered_boxes, share_inside, yolov3_scales


@pytest.mark.parametrize("most", [5, 50])  # either side of FEW_BOXES
@pytest.mark.parametrize("threshold", [0.25, 0.5, 1.0])
def test_agrees_with_the_slow_version(most, threshold, monkeypatch):
    monkeypatch.setattr(overlaps, "RUN", 3)
    monkeypatch.setattr(overlaps, "chunk_length", lambda width, device: 50)
    rng = np.random.default_rng(most)
    images, regions = ([grid_boxes(rng, count) for count in counts] for counts in ((most, 0, 3), (0, 2, 1)))
    predicted = torch.stack([grid_boxes(rng, 100) for _ in images])
    mask = ignore_mask(predicted, labelled(rng, images).boxes, labelled(rng, regions).boxes, threshold)
    for n, row in enumerate(mask.tolist()):
        assert row == [
            any(iou(guess, box) >= threshold for box in images[n].tolist())
            or any(share_inside(guess, region) >= threshold for region in regions[n].tolist())
            for guess in predicted[n].tolist()
        ]


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.7])
def test_ruling_pairs_out_misses_none_in_a_crowd(threshold):
    rng = np.random.default_rng(0)
    priors = Priors.of(yolov3_scales(), 160, 224)
    predicted = priors.decode(torch.tensor(rng.normal(0, 0.5, (2, len(priors.centres), 4))))
    boxes = labelled(rng, [scattered_boxes(rng, count, 160, 224, (4, 60)) for count in (200, 40)]).boxes
    mask = ignore_mask(predicted, boxes, boxes[:, :0], threshold)
    assert mask.any()
    assert torch.equal(mask, pairwise_iou(boxes, predicted).amax(dim=1) >= threshold)


def test_the_furthest_prediction_that_reaches_the_threshold_is_found():
    boxes = torch.tensor([0.0, 0, 10, 10]).expand(1, overlaps.FEW_BOXES + 1, 4)
    for guess, ignored in (([0.0, 0, 20, 10], True), ([0.0, 5, 10, 10], True), ([0.0, 0, 20.1, 10], False)):
        assert ignore_mask(torch.tensor([[guess]]), boxes, boxes[:, :0], 0.5).item() == ignored


def test_off_the_cpu_no_value_is_read_back():
    predicted, boxes = torch.empty(8, 6300, 4, device="meta"), torch.empty(8, 300, 4, device="meta")
    assert ignore_mask(predicted, boxes, boxes[:, :2], 0.5).shape == (8, 6300)
