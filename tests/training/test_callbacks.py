import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from detector.metrics import detection
from detector.model.checkpoint import read_checkpoint
from detector.training.callbacks import BestModel, LastCheckpoint, TimeBudget
from detector.training.callbacks.best_model import tolerance
from tests.training.helpers import (
    NO_AUGMENTATION,
    assert_identical,
    at_step,
    interrupt,
    metrics,
    parts,
    plain_trainer,
    run,
    weights,
)


def test_the_ema_weighs_new_weights_by_the_length_of_the_run(shapes):
    module, data = parts(shapes, optim={"ema_share": 0.5})
    live = [module.network.heads()[0].bias.detach().clone()]
    note = LambdaCallback(on_train_batch_end=lambda *_: live.append(module.network.heads()[0].bias.detach().clone()))
    plain_trainer(note, max_steps=9, limit_val_batches=0).fit(module, datamodule=data)
    expected = live[0].lerp(live[4], 4 / (4 + 2)).lerp(live[8], 4 / (4 + 4)).lerp(live[9], 4 / (4 + 4.5))
    torch.testing.assert_close(module.ema.heads()[0].bias, expected)


@contextmanager
def a_clock_that_ticks_when_read(seconds):
    ticks = count(step=seconds)
    with patch("detector.training.callbacks.time_budget.monotonic", lambda: next(ticks)):
        yield


def test_the_budget_keeps_time_for_the_last_validation_and_spans_restarts(shapes, tmp_path):
    def fit(*callbacks, ckpt_path=None):
        module, data = parts(shapes)
        trainer = plain_trainer(TimeBudget(minutes=2), LastCheckpoint(tmp_path), *callbacks, max_epochs=-1)
        with a_clock_that_ticks_when_read(10):  # so each step and each validation takes 10 seconds
            trainer.fit(module, datamodule=data, ckpt_path=ckpt_path)
        return trainer.global_step, module.progress.seconds

    # Steps 1 to 8 and their two validations take 100 seconds. Step 9 leaves just the time for one more validation.
    assert fit() == (9, 120)
    stop_early = LambdaCallback(on_train_epoch_end=lambda trainer, _: setattr(trainer, "should_stop", True))
    assert fit(stop_early) == (4, 50)
    assert fit(ckpt_path=tmp_path / "last.ckpt") == (9, 120)
    assert fit(ckpt_path=tmp_path / "last.ckpt") == (9, 120)  # nothing is left to do


def test_a_slow_first_step_is_start_up(shapes):
    now = [0]
    slow_first = LambdaCallback(on_train_batch_start=lambda *_: now.append(now[-1] + (1 if now[1:] else 3600)))
    module, data = parts(shapes)
    with patch("detector.training.callbacks.time_budget.monotonic", lambda: now[-1]):
        plain_trainer(slow_first, TimeBudget(minutes=10), max_steps=3).fit(module, datamodule=data)
    assert (module.global_step, module.progress.seconds) == (3, 2)


@pytest.mark.parametrize(
    ("maps", "enough_boxes", "kept"),
    [
        ([0.3, 0.5, 0.49], 1, 1),  # with many boxes, the highest score wins
        ([0.3, 0.5, 0.45], 200, 2),  # with few, a later one wins unless it is clearly lower
        ([0.3, 0.5, 0.0], 200, 1),
        ([0.5, 0.42, 0.35], 200, 1),  # small losses do not add up
        ([0.0, 0.0, 0.0], 200, 2),
    ],
)
def test_which_validation_wins(shapes, tmp_path, maps, enough_boxes, kept):
    module, data = parts(shapes)
    states, scores, real_score = [], iter(maps), detection.score

    def note(trainer, module):
        states.append({name: tensor.clone() for name, tensor in module.ema.state_dict().items()})

    with (
        patch.object(
            detection, "score", lambda *args, **kwargs: replace(real_score(*args, **kwargs), map=next(scores))
        ),
        patch("detector.training.callbacks.best_model.ENOUGH_BOXES", enough_boxes),
    ):
        best = BestModel(tmp_path)
        plain_trainer(best, LambdaCallback(on_validation_end=note), max_epochs=3).fit(module, datamodule=data)
    assert_identical(weights(tmp_path / "best.ckpt"), states[kept])
    assert best.validation.scores.map == maps[kept]


def test_the_tolerance_is_a_standard_error_but_never_excuses_a_collapse():
    assert tolerance(0.5, boxes=100) == pytest.approx(0.05)
    assert tolerance(0.1, boxes=3) == pytest.approx(0.02)
    assert tolerance(0.5, boxes=200) == 0


def test_a_model_that_collapses_does_not_replace_a_good_one(quick, tmp_path):
    def blind(module):
        for network in (module.network, module.ema):
            for head in network.heads():
                head.bias.data.fill_(-50)

    with at_step(46, blind):
        run(*quick, *NO_AUGMENTATION, "epochs=12", "trainer.check_val_every_n_epoch=5", f"out={tmp_path}")
    rows = read_checkpoint(tmp_path / "last.ckpt")["callbacks"]["History"]["rows"]
    *_, good, collapsed = (row["map_50"] for row in rows if "map_50" in row)
    assert collapsed == 0 < good
    assert metrics(tmp_path)["map_50"] == pytest.approx(good)


def test_after_labels_are_edited_the_saved_model_is_scored_again(quick, shapes, tmp_path):
    data, out = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "run"
    arguments = [*quick, *NO_AUGMENTATION, f"data.root={data}", "epochs=16", "trainer.check_val_every_n_epoch=8"]
    with at_step(33, interrupt), pytest.raises(SystemExit):
        run(*arguments, f"out={out}")
    [before] = [
        row["map"] for row in read_checkpoint(out / "last.ckpt")["callbacks"]["History"]["rows"] if "map" in row
    ]
    for file in data.glob("labels/val/*.txt"):  # many boxes that no model can find lower every score
        file.write_text(file.read_text() + "".join(f"{n % 3} {n / 50 + 0.01} 0.02 0.02 0.02\n" for n in range(48)))
    run(f"resume={out}")
    assert metrics(out)["map"] < before
    assert_identical(weights(out / "best.ckpt"), weights(out / "last.ckpt"))
