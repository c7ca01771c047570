import re
import shlex
import sys
from pathlib import Path

import pytest

from detector.model.checkpoint import read_checkpoint
from tests.training.helpers import run

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(quick, tmp_path, monkeypatch):
    """Runs the command in an example's docstring, from its folder, and returns the last checkpoint."""
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr("sys.path", [*sys.path])

    def run_example(name, *more):
        command = re.search(r"detector train data.root=my_photos (.*)", (EXAMPLES / name).read_text())[1]
        run(*quick, "epochs=2", *shlex.split(command), *more, f"out={tmp_path}")
        return read_checkpoint(tmp_path / "last.ckpt")

    return run_example


def test_the_custom_loss_adds_its_term(run_example):
    row = run_example("custom_loss.py")["callbacks"]["History"]["rows"][0]
    assert row["centre"] > 0
    assert row["loss"] == pytest.approx(sum(row[term] for term in ("box", "objectness", "class", "centre")))


def test_the_custom_callback_stops_the_run(run_example):
    assert run_example("custom_callback.py", "callbacks.good_enough.goal=0")["global_step"] == 4
