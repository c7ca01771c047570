import os

import pytest

from detector.datasets.shapes import write_shapes

# Tests run side by side, and threads that wait for a busy core make each many times slower.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["DETECTOR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, {"train": 20, "val": 7, "test": 5}, side=96)
    return root


@pytest.fixture(scope="session")
def quick(shapes):
    """The arguments of a run that takes a second or two."""
    model = ["model.backbone=test_resnet", "model.pretrained=false", "model.width=16", "size=96"]
    return [f"data.root={shapes}", *model, "batch_size=6", "trainer.accelerator=cpu", "trainer.precision=32-true"]
