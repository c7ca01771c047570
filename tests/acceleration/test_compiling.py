import shutil
from copy import deepcopy
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch._dynamo.utils import counters

from detector.acceleration.compiling import compiled
from detector.boxes.anchors import Scale
from detector.model.layers import Conv, Yolo
from detector.model.network import Network
from detector.model.spec import ModelSpec
from tests.training.helpers import run, weights


@pytest.fixture(autouse=True)
def _fresh_compiler(monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/tmp/torchinductor_user")
    yield
    torch.compiler.reset()


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_compiles_a_repeated_block_once_for_all_sizes():
    torch.manual_seed(0)
    layers = (*[Conv(16, 3, stride) for stride in (2, 1, 2, 1)], Conv(6, 1, norm=False, activation="linear"))
    eager = Network(ModelSpec(("thing",), (*layers, Yolo(Scale(4, ((8, 8),), 1.0))), 64))
    fused = deepcopy(eager.to(memory_format=torch.channels_last))
    counters.clear()
    with compiled(fused):
        for side in range(32, 32 * 11, 32):  # more sizes than PyTorch would compile one by one
            images = torch.randint(256, (2, side, 32, 3))
            for network in (eager, fused):
                network.zero_grad()
                network(images).square().mean().backward()
            gradients = [[parameter.grad for parameter in network.parameters()] for network in (fused, eager)]
            torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-2)
    assert counters["stats"]["unique_graphs"] <= 3  # for 4 blocks at 10 sizes
    assert not counters["graph_break"]
    torch.testing.assert_close(fused.state_dict(), eager.state_dict())
    assert "forward" not in vars(fused.blocks[0])


def test_compiling_does_not_change_the_recipe(quick, tmp_path):
    """The thaw is what is in doubt here, so the quick backend serves."""
    recipe = [*quick, "optim.thaw_steps=2", "optim.lr=1e-3", "trainer.max_steps=6", "data.multi_scale=false"]
    run(*recipe, f"out={tmp_path / 'eager'}")
    with patch("torch.compile", partial(torch.compile, backend="eager")):
        run(*recipe, "compile=true", f"out={tmp_path / 'compiled'}")
    actual, expected = (weights(tmp_path / name / "last.ckpt") for name in ("compiled", "eager"))
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)
