from pathlib import Path

import pytest

from detector import Detector
from detector.commands.main import main
from tests.inference.models import CLASSES, checkpoint, photo, private_folders, save

__all__ = ["checkpoint", "private_folders"]


def test_export_records_the_settings_in_a_new_folder(checkpoint, capsys):
    main(["export", f"weights={checkpoint.parent}", "size=[96,160]", "tile=200", "letterbox=false"])
    assert "scores differ by at most" in capsys.readouterr().out
    spec = Detector.load("runs/export-1").spec
    assert (spec.classes, spec.size, spec.tile, spec.letterbox) == (CLASSES, (96, 160), 200, False)


def test_int8_is_calibrated_on_a_data_set(checkpoint, capfd):
    for index in range(6):
        save(Path(f"set/images/train/{index}.jpg"), photo(index=index))
        (label := Path(f"set/labels/train/{index}.txt")).parent.mkdir(parents=True, exist_ok=True)
        label.write_text("0 0.5 0.5 0.2 0.2")
    main(["export", f"weights={checkpoint}", "int8=true", "data.root=set", "data.names=[thing]", "out=small.xml"])
    out, err = capfd.readouterr()
    assert "detections in" in out
    assert "━" not in out
    assert not err
    detector = Detector.load("small.xml")
    assert detector.runtime.name.endswith("int8")
    assert len(detector.predict(photo())[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["format=onxx"], "Did you mean onnx"),
        (["format=openvino", "out=model.onnx"], "does not fit"),
        (["format=ncnn", "int8=true"], "is for format=onnx or openvino"),
        (["int8=true", "fp16=true"], "either"),
        (["shape=[100,128]"], "shape=.* multiple of 32"),
        (["shape=[96,128]", "size=96"], "either"),
        (["format=darknet", "nms=true"], "is for format=onnx"),
        (["int8=true"], "data.root="),
        (["weights=null"], "weights="),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(checkpoint, arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["export", f"weights={checkpoint}", *arguments])
    assert not list(tmp_path.iterdir())
