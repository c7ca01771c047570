import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image

from detector import Detector, UserError
from detector.inference.detector import MANY
from detector.inference.runtimes import cache, graph
from detector.model.checkpoint import save_checkpoint
from tests.inference.models import assert_same, blob_detector, photo, save, scene, small_network

MIXED = [photo(*size, index) for index in range(3) for size in ((160, 120), (90, 200), (128, 128))]


def test_every_kind_of_image_gives_the_same_result(checkpoint, tmp_path):
    detector, path = Detector.load(checkpoint), save(tmp_path / "a.png")
    expected = detector.predict([photo()])
    for images in (
        path,
        str(path),
        [path],
        photo(),
        photo()[None],
        Image.open(path),
        str(tmp_path / "*.png"),
        path.read_bytes(),
        bytearray(path.read_bytes()),
    ):
        assert_same(detector.predict(images), expected)
    assert_same(detector.predict(photo()[..., ::-1], bgr=True), expected)
    assert_same(detector.predict([path], bgr=True), expected)
    assert detector.predict([]) == []
    with pytest.raises(UserError, match="image of 4 bytes"):
        detector.predict(b"junk")
    with pytest.raises(UserError, match="not a Tensor"):
        detector.predict([torch.zeros(3, 8, 8)])


def test_a_result_does_not_depend_on_its_batch():
    detector = Detector.from_network(small_network(), torch.float32)
    assert_same(detector.predict(MIXED), [detector.predict(image)[0] for image in MIXED])


def test_from_network_leaves_the_network_alone():
    network = small_network().train()
    before = deepcopy(network.state_dict())
    assert len(Detector.from_network(network, torch.bfloat16).predict(MIXED)) == len(MIXED)
    assert network.training
    assert all(parameter.requires_grad for parameter in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_conf_defaults_to_the_models_own():
    detector = Detector.from_network(small_network(conf=0.4), torch.float32)
    [default], [low] = detector.predict(photo()), detector.predict(photo(), conf=0.1)
    assert low.scores.min() < 0.4 < default.scores.min()


def test_stream_reads_only_a_little_ahead_and_keeps_the_order():
    taken = count()
    endless = (scene(200, 64, [(next(taken), 0, 190, 64)]) for _ in count())
    lefts = [round(found.boxes[0, 0]) for found in islice(blob_detector(size=(64, 224)).stream(endless), 20)]
    assert lefts == list(range(20))
    assert next(taken) < 60


def test_an_unreadable_file_raises_or_is_skipped(tmp_path):
    (bad := tmp_path / "bad.jpg").write_text("no picture")
    detector, files, errors = blob_detector(size=64), [save(tmp_path / "a.png"), bad, save(tmp_path / "b.png")], []
    with pytest.raises(UserError, match=r"bad\.jpg"):
        detector.predict(files)
    assert [found.picture for found in detector.stream(files, on_error=errors.append)] == files[::2]
    assert len(errors) == 1


@pytest.mark.parametrize("kind", ["array", "PIL"])
def test_frames_in_one_buffer_keep_their_own_boxes_and_pixels(kind):
    def frames():
        array, image = np.zeros((64, 128, 3), np.uint8), Image.new("RGB", (128, 64))
        for left in range(40):
            array[:] = scene(128, 64, [(left, 0, 100, 64)])
            image.paste(Image.fromarray(array))
            yield array if kind == "array" else image

    results = list(blob_detector(size=128).stream(frames()))
    assert [found.boxes[0, 0] for found in results] == list(range(40))
    assert [np.asarray(found.picture)[0, :, 0].argmax() for found in results] == list(range(40))


def test_classes_keeps_the_boxes_that_those_classes_had_anyway():
    detector = Detector.from_network(small_network(), torch.float32)
    [everything] = detector.predict(photo(), conf=0.1)
    name = next(name for name in everything.names if name != everything.names[0])
    wanted = everything[np.array(everything.names) == name]
    assert_same(detector.predict(photo(), conf=0.1, classes=[name]), [wanted])
    assert_same(detector.predict(photo(), conf=0.1, classes=name, max_det=1), [wanted[0]])
    with pytest.raises(UserError, match="Did you mean red"):
        detector.stream(photo(), classes=["rde"])


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_an_answer_does_not_depend_on_what_came_before(checkpoint, precision):
    detector = Detector.load(checkpoint, device="cpu", precision=precision)
    runtime, expected = detector.runtime, [detector.predict(image)[0] for image in MIXED]
    assert_same(detector.predict(MIXED * MANY)[-len(MIXED) :], expected, pixels=1e-3)
    with ThreadPoolExecutor(4) as pool:
        assert_same([found for [found] in pool.map(detector.optimise().predict, MIXED)], expected, pixels=1e-3)
    assert detector.runtime is runtime


@pytest.mark.parametrize("name", ["model.ckpt", "model.weights", "model.onnx", "model.xml"])
def test_a_loaded_model_never_reads_its_files_again(checkpoint, tmp_path, name):
    path = tmp_path / "files" / name
    path.parent.mkdir()
    if path.suffix == ".ckpt":
        shutil.copy(checkpoint, path)
    else:
        Detector.load(checkpoint, runtime="torch").export(path)
    expected = Detector.from_network(small_network(), torch.float32).predict(MIXED)
    converted, cached = Detector.load(path, device="cpu"), Detector.load(path, device="cpu")
    for file in [*path.parent.iterdir(), *cache.entry_for([]).parents[1].rglob("model.*")]:
        with file.open("r+b") as opened:  # in place, which a memory map would see
            opened.write(bytes(file.stat().st_size))
    for number, detector in enumerate([converted, cached]):
        assert_same(detector.predict(MIXED * 4), expected * 4)
        if path.suffix in (".ckpt", ".weights"):
            assert_same(Detector.load(detector.export(f"again{number}.onnx")).predict(MIXED), expected)


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_the_pictures_before_an_error_still_get_their_results(checkpoint, runtime):
    def failing_camera():
        yield from MIXED
        raise ConnectionError

    detector = Detector.load(checkpoint, runtime=runtime)
    for pictures, error in ((failing_camera(), ConnectionError), ([*MIXED, b"junk"], UserError)):
        results = detector.stream(pictures)
        assert len(list(islice(results, len(MIXED)))) == len(MIXED)
        with pytest.raises(error):
            next(results)


def test_the_cache_follows_content(checkpoint, tmp_path, capsys):
    def is_converted_anew():
        capsys.readouterr()
        assert Detector.load(tmp_path / "copy.ckpt", device="cpu").runtime.name.startswith("OpenVINO")
        return "Converting" in capsys.readouterr().out

    Detector.load(checkpoint, runtime="openvino")
    shutil.copy(checkpoint, tmp_path / "copy.ckpt")
    assert not is_converted_anew()
    save_checkpoint(tmp_path / "copy.ckpt", small_network(seed=1))
    assert is_converted_anew()
    shutil.copy(checkpoint, tmp_path / "copy.ckpt")
    cache.entry_for([checkpoint.read_bytes()]).write_text("<damaged")
    assert is_converted_anew()
    assert not is_converted_anew()


def test_the_cache_depends_on_the_code_that_converts():
    assert all(any(cache.PACKAGE.glob(pattern)) for pattern in cache.CODE)


def test_the_cache_is_bounded_and_need_not_be_writable(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for name in "abcd":
        cache.store(tmp_path / "entries" / name / cache.MODEL, lambda path: path.write_bytes(bytes(100)))
    assert len(list((tmp_path / "entries").iterdir())) == 2
    (tmp_path / "file").touch()
    cache.store(entry := tmp_path / "file" / "a" / cache.MODEL, lambda path: path.touch())
    assert not cache.use(entry)


def test_a_wrong_conversion_is_not_used(checkpoint, monkeypatch, capsys):
    other = graph.to_onnx(small_network(seed=1))
    monkeypatch.setattr(graph, "to_onnx", lambda _: other)
    assert Detector.load(checkpoint, device="cpu").runtime.name.startswith("PyTorch")
    assert "does not match" in capsys.readouterr().out


def test_an_export_runs_with_no_torch_and_no_telemetry(checkpoint, tmp_path):
    Detector.load(checkpoint).export("model.onnx")
    save(tmp_path / "a.jpg")
    program = """
import os, sys
from detector.commands.main import main
for runtime in ("auto", "onnxruntime"):
    main(["predict", "weights=model.onnx", "source=a.jpg", f"runtime={runtime}"])
assert not {"torch", "lightning", "timm"} & sys.modules.keys()
from openvino_telemetry import Telemetry
assert not Telemetry().consent and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 100}, "multiple of 32"),
        ({"tile": 5}, "tile=5"),
        ({"runtime": "openvion"}, "Did you mean openvino"),
        ({"device": "gpu"}, "cuda"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"names": "coco.names"}, "describes itself"),
        ({"runtime": "onnxruntime", "precision": "bf16"}, "computes in fp32"),
    ],
)
def test_bad_options_are_explained(checkpoint, options, message):
    with pytest.raises(UserError, match=message):
        Detector.load(checkpoint, **options)


@pytest.mark.parametrize("name", ["bad.onnx", "bad.xml", "bad.ckpt", "bad.weights"])
def test_bad_files_are_named(name, tmp_path):
    with pytest.raises(UserError, match=f"no model at {name}"):
        Detector.load(name)
    (tmp_path / name).write_text("not a model")
    with pytest.raises(UserError, match=name):
        Detector.load(name)
