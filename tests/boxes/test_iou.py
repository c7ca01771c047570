import numpy as np
import pytest
import torch
from torchvision import ops

from detector.boxes.iou import matched_ciou, matched_diou, matched_giou, matched_iou, pairwise_iof, pairwise_iou
from tests.assign.scenes import scattered_boxes

FAMILY = {
    matched_iou: lambda a, b: 1 - ops.box_iou(a, b).diagonal(),
    matched_giou: ops.generalized_box_iou_loss,
    matched_diou: ops.distance_box_iou_loss,
    matched_ciou: ops.complete_box_iou_loss,
}


@pytest.mark.parametrize("ours", FAMILY)
def test_matches_torchvision_in_value_and_gradient(ours):
    rng = np.random.default_rng(0)
    boxes = [scattered_boxes(rng, 300, 100, 100).double().requires_grad_() for _ in range(2)]
    loss, wanted = 1 - ours(*boxes), FAMILY[ours](*boxes)
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss.sum(), boxes), torch.autograd.grad(wanted.sum(), boxes))


@pytest.mark.parametrize("ours", FAMILY)
def test_points_lines_and_equal_boxes_stay_finite(ours):
    shapes = torch.tensor([[5.0, 5, 5, 5], [5, 0, 5, 9], [0, 5, 9, 5], [0, 0, 9, 9]])
    a, b = shapes.repeat(4, 1).requires_grad_(), shapes.repeat_interleave(4, dim=0)
    values = ours(a, b)
    assert values[-1].item() == pytest.approx(1)
    assert values.isfinite().all()
    assert torch.autograd.grad(values.sum(), a)[0].isfinite().all()


def test_pairwise_iou_matches_torchvision_for_each_image():
    rng = np.random.default_rng(0)
    a, b = scattered_boxes(rng, 14, 99, 99).view(2, 7, 4), scattered_boxes(rng, 5, 99, 99)
    torch.testing.assert_close(pairwise_iou(a, b), torch.stack([ops.box_iou(image, b) for image in a]))


def test_pairwise_on_paper():
    boxes = torch.tensor([[0.0, 0, 4, 4], [2, 0, 4, 2], [1, 1, 1, 1]])
    assert pairwise_iou(boxes, boxes).tolist() == [[1, 0.25, 0], [0.25, 1, 0], [0, 0, 0]]
    assert pairwise_iof(boxes, boxes).tolist() == [[1, 0.25, 0], [1, 1, 0], [0, 0, 0]]
