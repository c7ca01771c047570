import math

import numpy as np
import pytest
import torch

from detector.boxes.anchors import Scale
from detector.boxes.priors import Priors
from tests.assign.scenes import yolov3_scales


def test_priors_run_by_scale_row_column_and_anchor():
    wanted = [
        [(column + 0.5) * scale.stride, (row + 0.5) * scale.stride, *anchor]
        for scale, (rows, columns) in zip(yolov3_scales(), [(7, 10), (14, 20), (28, 40)], strict=True)
        for row in range(rows)
        for column in range(columns)
        for anchor in scale.anchors
    ]
    priors = Priors.of(yolov3_scales(), 224, 320)
    assert torch.cat([priors.centres, priors.anchors], dim=1).tolist() == wanted


@pytest.mark.parametrize(("scale_x_y", "x"), [(1.0, 56), (2.0, 64)])
def test_decoding_on_paper(scale_x_y, x):
    """Cell 1 of stride 32 and a sigmoid of 3/4: Darknet has (1 + 3/4 * scale_x_y - (scale_x_y - 1) / 2) * 32."""
    prior = Priors.of([Scale(32, ((10, 20),), scale_x_y)], 32, 64).take(torch.tensor([1]))
    box = prior.decode(torch.tensor([[math.log(3), 0, math.log(2), 0]]))
    assert box[0].tolist() == pytest.approx([x - 10, 6, x + 10, 26])


def test_encoding_undoes_decoding():
    priors = Priors.of(yolov3_scales(), 64, 96)
    offsets = torch.tensor(np.random.default_rng(0).normal(size=(len(priors.centres), 4))).float()
    wanted = torch.cat([offsets[:, :2].sigmoid(), offsets[:, 2:]], dim=1)
    torch.testing.assert_close(priors.encode(priors.decode(offsets)), wanted, atol=1e-4, rtol=0)


def test_extremes_stay_finite_and_in_fp32():
    priors = Priors.of(yolov3_scales(), 32, 32)
    boxes = priors.decode(torch.full((len(priors.centres), 4), 1e30, dtype=torch.bfloat16))
    assert boxes.dtype == torch.float32
    assert boxes.isfinite().all()
    assert priors.encode(torch.zeros_like(boxes)).isfinite().all()
