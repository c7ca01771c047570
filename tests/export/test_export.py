import errno
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights

from detector import Detector, UserError
from detector.export import exporting
from detector.export import onnx as onnx_format
from detector.export.base import Request
from detector.inference.postprocess import Postprocess
from detector.inference.runtimes.agreement import pattern
from detector.inference.runtimes.graph import body_graph, to_onnx
from detector.inference.runtimes.ort import OnnxRuntime
from detector.model import folding
from detector.model.architectures import ModelConfig, describe
from detector.model.checkpoint import save_checkpoint
from detector.model.network import Network
from tests.inference.models import CLASSES, assert_same, photo, save, small_network

PHOTOS = [photo(160, 120), photo(90, 200, 1)]


@pytest.mark.parametrize(("name", "letterbox"), [("model.onnx", True), ("model.xml", False), ("model.weights", True)])
def test_an_export_predicts_like_its_source(checkpoint, name, letterbox):
    source = Detector.load(checkpoint, size=160, letterbox=letterbox, precision="fp32")
    exported = Detector.load(source.export(name))
    assert exported.classes == CLASSES
    assert_same(exported.predict(PHOTOS), source.predict(PHOTOS))
    with pytest.raises(UserError, match="never overwritten"):
        source.export(name)


def test_a_timm_backbone_exports_for_any_shape():
    config = ModelConfig("test_resnet", 96, pretrained=False, width=32, depth=1)
    network = Network(describe(config, CLASSES, 96, [(0.1, 0.1), (0.3, 0.3), (0.6, 0.6)]))
    exported = Detector.from_network(network, torch.float32).export("model.onnx")
    answers = OnnxRuntime(exported.path)(pattern(32, 224, 3), 0)
    assert [answer.scores.shape for answer in answers] == [(7 + 28 + 112, 3)] * 3


def test_nms_inside_serves_other_programs_and_leaves_evaluation_alone(checkpoint):
    source = Detector.load(checkpoint, precision="fp32")
    path = source.export("model.onnx", nms=Postprocess(0.3, 0.2)).path
    onnx.checker.check_model(path, full_check=True)
    runtime, batch = OnnxRuntime(path), pattern(96, 128, 2)
    assert json.loads(runtime.metadata["classes"]) == list(CLASSES)
    [rows] = runtime.session.run(["detections"], {"images": batch})
    for image, found in enumerate(source.predict(batch, 0.3, 0.2)):
        assert len(found)
        np.testing.assert_allclose(rows[rows[:, 0] == image, 5:], np.c_[found.scores, found.labels], atol=1e-4)
    for runtime in ("onnxruntime", "openvino"):
        evaluated = Detector.load(path, runtime=runtime).predict(PHOTOS, 0.001, max_det=60)
        assert_same(evaluated, source.predict(PHOTOS, 0.001, max_det=60))


@pytest.mark.parametrize("settings", [(0.2, 0.45), (0.01, 0.7), (1.0, 0.45)])
def test_voting_gives_the_same_boxes_inside_the_graph_and_in_every_runtime(settings):
    source, plain = (Detector.from_network(small_network(voting=voting), torch.float32) for voting in (True, False))
    path, batch = source.export("model.onnx", nms=Postprocess(*settings)).path, pattern(96, 128, 2)
    onnx.checker.check_model(path, full_check=True)
    [rows] = OnnxRuntime(path).session.run(["detections"], {"images": batch})
    if settings[0] == 1:
        assert rows.shape == (0, 7)
        return
    expected, unvoted = (detector.predict(batch, *settings, multi_label=False) for detector in (source, plain))
    assert not np.array_equal(expected[0].boxes, unvoted[0].boxes)
    for image, found in enumerate(expected):
        np.testing.assert_allclose(rows[rows[:, 0] == image, 1:5].clip(0, (128, 96) * 2), found.boxes, atol=0.05)
    for runtime in ("onnxruntime", "openvino"):
        exported = Detector.load(path, runtime=runtime, precision="fp32")
        assert_same(exported.predict(batch, *settings, multi_label=False), expected)


def test_voting_inside_the_graph_takes_a_picture_with_no_candidates():
    network = small_network(voting=True)
    for head in network.heads():
        head.bias.data.fill_(-30)
    path = Detector.from_network(network, torch.float32).export("model.onnx", nms=True).path
    assert OnnxRuntime(path).session.run(["detections"], {"images": pattern(96, 128, 2)})[0].shape == (0, 7)


def test_boxes_are_decoded_in_fp32_when_the_network_is_not():
    network = small_network(size=1024)
    for head in network.heads():
        head.weight.data.zero_()  # so that only decoding can err
    source = Detector.from_network(network, torch.float32)
    narrow, image = Detector.load(source.export("model.xml"), precision="bf16"), pattern(32, 1024)
    np.testing.assert_allclose(narrow.runtime(image, 0)[0].boxes, source.runtime(image, 0)[0].boxes, atol=0.01)


def test_a_wrong_export_is_never_written(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setattr(onnx_format, "body_graph", lambda _: body_graph(small_network(seed=1)))
    with pytest.raises(UserError, match="does not match its source"):
        Detector.load(checkpoint).export("model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_check_sees_a_wrong_folding(checkpoint, monkeypatch):
    def without_the_statistics(weight, bias, mean, variance, *rest):
        return fuse_conv_bn_weights(weight, bias, 0 * mean, variance, *rest)

    monkeypatch.setattr(folding, "fuse_conv_bn_weights", without_the_statistics)
    with pytest.raises(UserError, match="does not match its source"):
        Detector.load(checkpoint, runtime="torch").export("model.onnx")


@pytest.mark.parametrize("name", ["model.weights", "model.xml", "folder"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_an_export_that_fails_between_its_files_can_be_tried_again(checkpoint, name, failure, monkeypatch, tmp_path):
    source, rename = Detector.load(checkpoint, runtime="torch"), Path.replace

    def failing(path, target):
        if target.resolve().is_relative_to(tmp_path) and target.suffix in (".weights", ".xml", ".onnx"):
            raise failure
        return rename(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", failing)
        with pytest.raises((UserError, KeyboardInterrupt)):
            source.export(name)
    assert not [path for path in tmp_path.rglob("*") if path.name != "folder"]
    assert Detector.load(source.export(name)).classes == CLASSES


def test_a_name_that_is_taken_during_the_export_is_not_overwritten(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setattr(exporting, "check", lambda *_: Path("model.cfg").write_text("another export's"))
    with pytest.raises(UserError, match="File exists"):
        Detector.load(checkpoint, runtime="torch").export("model.weights")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.cfg", "another export's")]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("suffix", "runtime"),
    [(".ckpt", "auto"), (".weights", "auto"), (".onnx", "onnxruntime"), (".onnx", "openvino"), (".xml", "auto")],
)
def test_weights_that_are_not_finite_are_refused(suffix, runtime, value, tmp_path):
    network, path = small_network(), tmp_path / f"model{suffix}"
    network.conv_block(2).conv.weight.data[3, 2, 1, 0] = value
    if suffix == ".ckpt":
        save_checkpoint(path, network)
    else:
        write = next(entry.write for entry in exporting.FORMATS.values() if entry.suffixes[0] == suffix)
        write(Request(network, "fp32", None, []), path)
    with pytest.raises(UserError, match=rf"model\{suffix} holds weights that are not finite"):
        Detector.load(path, runtime=runtime)


def test_a_foreign_onnx_file_is_refused(tmp_path):
    (tmp_path / "other.onnx").write_bytes(to_onnx(small_network()))
    for runtime in ("onnxruntime", "openvino"):
        with pytest.raises(UserError, match="not written by `detector export`"):
            Detector.load("other.onnx", runtime=runtime)


def test_the_manuals_example_agrees_with_predict(checkpoint, tmp_path):
    source = Detector.load(checkpoint, precision="fp32")
    source.export("model.onnx", nms=True)
    [expected] = source.predict(save(tmp_path / "dog.jpg", photo(128, 80)))
    manual = (Path(__file__).parents[2] / "docs" / "export.md").read_text("utf-8")
    printed = []
    exec(
        re.search(r"```python\n(import json.*?)```", manual, re.DOTALL)[1], {"print": lambda *row: printed.append(row)}
    )
    names, scores, boxes = zip(*printed, strict=True)
    assert list(names) == expected.names
    np.testing.assert_allclose(scores, expected.scores, atol=0.01)
    np.testing.assert_allclose(boxes, expected.boxes, atol=1)
