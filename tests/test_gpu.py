"""What only an NVIDIA GPU can show. Every other test keeps to the CPU."""

import signal

import pytest
import torch

from detector import Detector, train
from detector.acceleration.graphs import Graphs
from detector.commands.main import main
from detector.datasets.shapes import write_shapes
from detector.model.checkpoint import read_checkpoint, save_checkpoint
from detector.training.module import DetectorModule
from tests.inference.models import assert_same, photo, small_network
from tests.training.helpers import NO_AUGMENTATION, at_step, interrupt, metrics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture
def on_gpu(quick, tmp_path):
    return [*quick, "trainer.accelerator=auto", "trainer.precision=auto", "data.workers=2", f"out={tmp_path / 'run'}"]


@pytest.mark.parametrize(
    "choice", ["compile=false", "compile=true", "trainer.precision=16-mixed", "trainer.strategy=ddp"]
)
def test_a_few_images_are_overfitted_and_score_the_same_on_the_cpu(on_gpu, tmp_path, choice):
    write_shapes(tmp_path / "few", {"train": 6}, side=96)
    few = [f"data.root={tmp_path / 'few'}", "data.val_share=0"]
    train(*on_gpu, *few, *NO_AUGMENTATION, choice, "epochs=200", "optim.thaw_steps=3", "optim.lr=5e-3")
    assert metrics(tmp_path / "run")["map_50"] > 0.95
    for device in ("cpu", "cuda"):
        options = [f"weights={tmp_path / 'run'}", "split=train", "runtime=torch", f"device={device}"]
        main(["evaluate", *few, *options, f"out={tmp_path / device}"])
    assert metrics(tmp_path / "cuda")["map"] == pytest.approx(metrics(tmp_path / "cpu")["map"], abs=0.03)


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_a_step_never_waits_for_the_gpu(on_gpu, monkeypatch, precision):
    original, checked = DetectorModule.training_step, []

    def training_step(self, batch, batch_idx):
        # The first steps make the priors, and record and check the graphs.
        torch.cuda.set_sync_debug_mode("error" if self.global_step > 5 else "default")
        try:
            checked.append(batch.micro_batches[0].images.is_cuda)
            return original(self, batch, batch_idx)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(DetectorModule, "training_step", training_step)
    train(*on_gpu, "trainer.max_steps=10", "data.multi_scale=false", f"trainer.precision={precision}")
    assert checked == [True] * 10


@pytest.mark.parametrize(
    "choice", ["trainer.precision=auto", "trainer.precision=16-mixed", "trainer.strategy=ddp", "compile=true"]
)
def test_steps_are_replayed_as_graphs(on_gpu, monkeypatch, choice):
    original, active = Graphs.run, []

    def run(self, *arguments, **keywords):
        original(self, *arguments, **keywords)
        active.append(self.is_active)

    monkeypatch.setattr(Graphs, "run", run)
    train(*on_gpu, "trainer.max_steps=30", "optim.thaw_steps=5", choice)
    assert active == [True] * 60  # a loss and an update in each step


@pytest.mark.parametrize("then", ["cuda", "cpu"])
def test_a_run_that_is_stopped_on_the_gpu_carries_on_anywhere(on_gpu, tmp_path, then):
    with at_step(4, interrupt), pytest.raises(SystemExit, match=str(128 + signal.SIGINT)):
        train(*on_gpu, "trainer.max_steps=10")
    train(f"resume={tmp_path / 'run'}", f"trainer.accelerator={then}")
    assert read_checkpoint(tmp_path / "run/last.ckpt")["global_step"] == 10


def test_replayed_graphs_find_what_the_cpu_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    save_checkpoint(file := tmp_path / "best.ckpt", small_network())
    cpu, gpu = (Detector.load(file, device=device, runtime="torch", precision="fp32") for device in ("cpu", "cuda"))
    for index in range(4):  # the second sight of a shape records it, and the third replays
        for picture in (photo(index=index), photo(90, 200, index)):
            assert_same(gpu.predict([picture]), cpu.predict([picture]))
