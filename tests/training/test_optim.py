import pytest
import torch
from torch import nn

from detector.muon import orthogonalised
from detector.training.optim import MuonAdamW


def optimiser(weight, muon=True, weight_decay=0.0):
    return MuonAdamW([{"params": [weight], "lr": 0.1, "weight_decay": weight_decay, "muon": muon}], torch.float32)


def test_the_adamw_groups_follow_torchs_adamw():
    torch.manual_seed(0)
    ours, theirs = (nn.Parameter(torch.ones(4, 3)) for _ in range(2))
    optimisers = optimiser(ours, False, 0.05), torch.optim.AdamW([theirs], 0.1, (0.9, 0.99), weight_decay=0.05)
    for gradient in torch.randn(5, 4, 3):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for each in optimisers:
            each.step()
    assert (ours != 1).all()
    torch.testing.assert_close(ours, theirs)


def test_matrices_keep_their_singular_vectors_whatever_shares_their_batch():
    torch.manual_seed(0)
    matrices = [
        size * torch.randn(shape) for size, shape in ((1, (8, 40)), (100, (24, 8)), (0.01, (8, 16)), (1, (4, 9)))
    ]
    for matrix, result in zip(matrices, orthogonalised(matrices, torch.float32), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        values = left.T @ result @ right.T
        torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
        assert values.diag().tolist() == pytest.approx([0.92] * len(values), abs=0.3)
        torch.testing.assert_close(result, orthogonalised([matrix], torch.float32)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("muon", [True, False])
def test_loss_scaling_changes_no_step_and_an_overflow_ruins_nothing(muon):
    torch.manual_seed(0)
    plain, scaled = (nn.Parameter(torch.ones(4, 3, 3, 3)) for _ in range(2))
    plain_muon, scaled_muon, scaler = (
        optimiser(plain, muon),
        optimiser(scaled, muon),
        torch.GradScaler("cpu", growth_interval=1),
    )

    def scaled_step(slope):
        scaled.grad = None
        scaler.scale((scaled * slope).sum()).backward()
        scaler.step(scaled_muon)
        scaler.update()

    scaled_step(torch.inf)
    assert (scaled == 1).all()
    for slope in torch.randn(3, *plain.shape):
        plain.grad = slope.clone()
        plain_muon.step()
        scaled_step(slope)
    assert (plain != 1).all()
    torch.testing.assert_close(scaled, plain)
