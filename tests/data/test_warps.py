import numpy as np
import pytest
import torch
from torch.nn import functional as F

from detector.data.warps import random_warp, warped_boxes
from detector.model.warping import warped


def test_a_mirrored_zoom_worked_out_on_paper():
    boxes = np.array([[0.25, 0.5, 0.5, 1.0, 7, 0], [0.9, 0.1, 1.0, 0.2, 1, 0]], np.float32)
    warp = np.array([[-2, 1], [1.25, 0.25]], np.float32)
    np.testing.assert_allclose(warped_boxes(boxes, warp), [[0.25, 0.75, 0.75, 1.0, 7, 0.5]])


@pytest.mark.parametrize("seed", range(10))
def test_a_box_stays_on_its_features(seed):
    warp = random_warp(0.3, True, np.random.default_rng(seed))
    maps = torch.zeros(1, 2, 40, 60)
    maps[..., 12:20, 30:42] = 1
    [box] = warped_boxes(np.array([[0.5, 0.3, 0.7, 0.5, 0, 0]], np.float32), warp)
    rows, columns = (warped(maps, torch.from_numpy(warp)[None])[0, 1] > 0.5).nonzero().T
    edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(edges, box[:4] * (60, 40, 60, 40), atol=0.75)


def test_the_interpolation_is_grid_samples():
    maps, warps = torch.randn(2, 3, 5, 7), torch.tensor([[[1.5, 1.25], [-0.2, -0.1]], [[-1.2, 1.0], [1.1, 0.0]]])
    scales, offsets = warps.unbind(1)
    theta = torch.cat([torch.diag_embed(1 / scales), ((1 - 2 * offsets) / scales - 1)[..., None]], dim=2)
    grid = F.affine_grid(theta, maps.shape, align_corners=False)
    expected = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(warped(maps, warps), expected)


@pytest.mark.parametrize("mirrors", [False, True])
def test_warps_mirror_only_if_they_may(mirrors):
    scales = np.array([random_warp(0.3, mirrors, np.random.default_rng(seed))[0] for seed in range(20)])
    assert (scales < 0).any(axis=0).tolist() == [mirrors, False]
