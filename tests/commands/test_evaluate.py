import csv
import json
import shutil
import subprocess
import sys

import pytest

from detector import Detector
from detector.commands.main import main

ON_THE_CPU = ["runtime=torch", "precision=fp32", "device=cpu"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, quick, shapes):
    """A run on a set without splits, which holds out fewer images than the default."""
    folder = tmp_path_factory.mktemp("evaluate")
    shutil.copytree(shapes, folder / "set", ignore=shutil.ignore_patterns("val", "test", "data.yaml"))
    data = [f"data.root={folder / 'set'}", "data.names=[circle,square,triangle]", "data.val_share=0.05"]
    main(["train", *quick[1:], *data, "epochs=2", f"out={folder / 'run'}"])
    return folder / "run"


def evaluate(out, *arguments):
    main(["evaluate", *arguments, f"out={out}"])
    return json.loads((out / "metrics.json").read_text())


def test_a_run_s_folder_is_enough_and_python_agrees(run, tmp_path):
    metrics = evaluate(tmp_path / "out", f"weights={run}", *ON_THE_CPU)
    held_out = (run / "splits/val.txt").read_text().splitlines()
    assert (metrics["split"], metrics["images"], metrics["trained_on"]) == ("val", len(held_out), 0)
    model = Detector.load(run, runtime="torch", precision="fp32", device="cpu")
    assert metrics["threshold"] == model.spec.conf
    scores = model.evaluate(run.parent / "set").as_dict()
    assert scores == {key: metrics[key] for key in scores}


def test_scoring_the_training_images_says_so_and_lists_suspects(run, tmp_path, capsys):
    metrics = evaluate(tmp_path / "out", f"weights={run}", "split=train", *ON_THE_CPU)
    trained = len((run / "splits/train.txt").read_text().splitlines())
    assert metrics["images"] == metrics["trained_on"] == trained
    assert f"{trained} of the {trained} train images were trained on" in capsys.readouterr().out
    assert "images were trained on" in (tmp_path / "out/report.html").read_text("utf-8")
    with (tmp_path / "out/suspects.csv").open() as file:
        assert next(csv.reader(file))[0] == "image"


def test_our_own_predictions_are_read_as_the_model_s_detections(run, shapes, tmp_path):
    model, data = [f"weights={run}", *ON_THE_CPU], [f"data.root={shapes}", "split=test"]
    evaluate(tmp_path / "direct", *model, *data)
    source = [f"source={shapes / 'images'}", "pictures=false", f"out={tmp_path / 'predicted'}"]
    main(["predict", *model, "conf=0.001", "max_det=300", *source])
    evaluate(tmp_path / "from_file", f"detections={tmp_path / 'predicted/predictions.json'}", *data)
    direct, from_file = (
        json.loads((tmp_path / out / "detections.json").read_text()) for out in ("direct", "from_file")
    )
    assert len(direct) > 100
    for ours, theirs in zip(direct, from_file, strict=True):
        assert (ours["image_id"], ours["category_id"]) == (theirs["image_id"], theirs["category_id"])
        assert [*ours["bbox"], ours["score"]] == pytest.approx([*theirs["bbox"], theirs["score"]], abs=0.02)


def test_one_device_needs_no_lightning(run, tmp_path):
    arguments = ["evaluate", f"weights={run}", "runtime=torch", "trainer.devices=1", f"out={tmp_path / 'out'}"]
    code = f"from detector.commands.main import main; main({arguments!r}); import sys; print(sorted(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "'detector.report.page'" in output
    assert "'lightning'" not in output
