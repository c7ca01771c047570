"""CUDA graphs, as far as a CPU can show them. `recorder.py` stands in for the GPU alone."""

import subprocess
import sys
from itertools import count
from unittest.mock import patch

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import MixedPrecision

from detector import DetectionDataModule, DetectorModule
from detector.acceleration.callback import why_not_recorded
from detector.acceleration.graphs import Graphs
from detector.acceleration.padding import Padder
from detector.loss import YoloLoss
from tests.acceleration.recorder import CpuRecorder, Tape
from tests.test_loss import BOX_LOSSES, PRIORS, random_case, targets_for
from tests.training.helpers import parts, plain_trainer, run, weights


@pytest.mark.parametrize("box", BOX_LOSSES)
@pytest.mark.parametrize("empty", [False, True], ids=["boxes", "backgrounds"])
def test_padding_changes_neither_loss_nor_gradient(box, empty):
    logits, targets = random_case(seed=1)
    targets = targets_for([[], [], []]) if empty else targets
    loss, results = YoloLoss(box=box, ignore_iou=0.3, label_smoothing=0.1), []
    for each in (targets, padded := Padder()(targets)):
        terms = torch.stack(loss(logits.requires_grad_(), PRIORS, each, 32 * 64))
        results.append((terms, torch.autograd.grad(terms.sum(), logits)))
    assert (padded.truth.labels.shape[1], len(padded.positives.prior)) == (16, 0 if empty else 256)
    torch.testing.assert_close(*results)


def test_capacities_only_grow():
    padder = Padder()
    counts = [padder(random_case(0, most)[1]).truth.labels.shape[1] for most in (3, 17, 3, 30)]
    assert counts == [16, 32, 32, 32]


def test_two_steps_on_different_batches_issue_the_same_operations(shapes):
    """This covers the loss and the optimiser's update, whose learning rates differ too."""
    outlines, positives = [], []

    def outline(self, function, inputs, written, key):
        with Tape() as tape:
            function(*inputs)
        outlines.append(tape.outline())

    note = LambdaCallback(on_train_batch_start=lambda trainer, module, batch, _: positives.append(int(batch.counts[0])))
    module, data = parts(shapes, data_keys={"multi_scale": False})
    with patch.object(Graphs, "run", outline), patch("detector.acceleration.callback.recorder_for", lambda _: object()):
        plain_trainer(note, max_steps=2, limit_val_batches=0).fit(module, datamodule=data)
    first_loss, first_update, second_loss, second_update = outlines
    assert positives[0] != positives[1]
    assert min(len(first_loss), len(first_update)) > 50
    assert first_loss == second_loss
    assert first_update == second_update


def with_a_loss_scale():
    plugin = MixedPrecision("16-mixed", "cpu", torch.GradScaler("cpu", init_scale=64, growth_interval=2))
    plugin.autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)
    return {"plugins": [plugin], "gradient_clip_val": 1.0}


@pytest.mark.parametrize(
    ("data_keys", "options"),
    [({}, dict), ({"micro_batches": 2}, lambda: {"accumulate_grad_batches": 2}), ({}, with_a_loss_scale)],
    ids=["plain", "accumulating", "with a loss scale"],
)
def test_a_run_through_graphs_ends_with_the_weights_of_an_eager_one(shapes, capsys, data_keys, options):
    def fit(recorder):
        module, data = parts(shapes, data_keys=data_keys, optim={"thaw_steps": 3, "thaw_share": 1.0, "lr": 1e-3})
        with patch("detector.acceleration.callback.recorder_for", lambda _: recorder):
            plain_trainer(max_steps=12, **options()).fit(module, datamodule=data)
        return module.state_dict()

    torch.testing.assert_close(fit(recorder := CpuRecorder()), fit(None), atol=2e-4, rtol=1e-3)
    assert recorder.recordings <= 6  # two input sizes and the optimiser, each before and after the thaw
    assert recorder.replays >= 18
    assert "without CUDA graphs" not in capsys.readouterr().out


def test_the_fine_tuning_of_a_vit_can_be_recorded(shapes, capsys):
    data = DetectionDataModule(shapes, size=64, batch_size=4, multi_scale=False)
    module = DetectorModule.for_data(data, {"backbone": "test_vit", "pretrained": False, "width": 16})
    recorder = CpuRecorder()
    with patch("detector.acceleration.callback.recorder_for", lambda _: recorder):
        plain_trainer(max_steps=5, limit_val_batches=0).fit(module, datamodule=data)
    assert module.loss.config.aligned
    assert recorder.replays >= 6
    assert "without CUDA graphs" not in capsys.readouterr().out


def add_up(function, calls):
    graphs, total = Graphs(CpuRecorder()), torch.zeros(3)
    for number in range(1, calls + 1):
        graphs.run(lambda x: function(total, x), [torch.full((3,), float(number))], [total], key=None)
    return graphs, total[0].item()


def test_a_frozen_python_value_is_caught_by_the_check_and_costs_no_step(capsys):
    rates, rate = count(1), [0]

    def function(total, x):
        total.add_(x, alpha=rate[0])

    graphs, total = Graphs(CpuRecorder()), torch.zeros(3)
    for _ in range(4):
        rate[0] = next(rates)
        graphs.run(lambda x: function(total, x), [torch.ones(3)], [total], key=None)
    assert (total[0].item(), graphs.is_active) == (1 + 2 + 3 + 4, False)
    assert capsys.readouterr().out.count("without CUDA graphs, which is slower: a replayed step differed") == 1


def test_a_function_that_cannot_be_recorded_runs_eagerly(capsys):
    graphs, total = add_up(lambda total, x: total.add_(1).add_(x[0].item()), calls=3)
    assert (total, graphs.is_active) == (3 + 1 + 2 + 3, False)
    assert "not permitted when the stream is capturing" in capsys.readouterr().out


def test_a_function_may_change_its_inputs():
    graphs, total = add_up(lambda total, x: total.add_(x.mul_(2)), calls=4)
    assert (total, graphs.is_active, graphs.recorder.replays) == (2 * (1 + 2 + 3 + 4), True, 3)


def test_an_input_with_other_strides_is_not_replayed_stale():
    graphs, total = Graphs(CpuRecorder()), torch.zeros(2, 2)
    for x in (torch.ones(2, 2), torch.ones(2, 2), torch.full((2, 2), 7.0).T):
        graphs.run(lambda x: total.add_(x), [x], [total], key=None)
    assert total[0, 0] == 9


def test_a_users_own_loss_or_forward_is_never_recorded(shapes):
    class OwnLoss(YoloLoss):
        pass

    class OwnModule(DetectorModule):
        def forward(self, images):
            return super().forward(images)

    module, _ = parts(shapes)
    assert why_not_recorded(module) is None
    assert "your own" in why_not_recorded(DetectorModule(module.ema, loss=OwnLoss()))
    assert "your own" in why_not_recorded(OwnModule(module.ema))


def test_two_ranks_that_replay_give_the_weights_of_one_that_does_not(quick, tmp_path):
    frozen = "+callbacks.frozen={_target_:tests.training.helpers.FrozenBatchNorm}"
    recipe = [*quick, frozen, "optim.thaw_steps=3", "optim.lr=1e-3", "trainer.max_steps=10"]
    run(*recipe, f"out={tmp_path / 'one'}")
    replaying = "+callbacks.record={_target_:tests.acceleration.recorder.RecordOnTheCpu}", "trainer.devices=2"
    command = sys.executable, "-m", "detector", "train", *recipe, *replaying, f"out={tmp_path / 'two'}"
    subprocess.run(command, check=True, timeout=400)
    one, two = (weights(tmp_path / name / "last.ckpt") for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=2e-4)
