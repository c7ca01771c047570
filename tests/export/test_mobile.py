"""ncnn and LiteRT, each of which is an extra."""

import sys
from importlib.util import find_spec

import pytest
import torch

from detector import Detector, UserError
from tests.inference.models import CLASSES, assert_same, photo, small_network

NEEDS_NCNN = pytest.mark.skipif(not find_spec("pnnx"), reason="the ncnn extra is not installed")
NEEDS_LITERT = pytest.mark.skipif(not find_spec("litert_torch"), reason="the litert extra is not installed")


@pytest.mark.parametrize(
    "name", [pytest.param("my model.param", marks=NEEDS_NCNN), pytest.param("my model.tflite", marks=NEEDS_LITERT)]
)
def test_an_export_predicts_like_its_source_without_its_files(name, tmp_path):
    source = Detector.from_network(small_network(voting=True).to(memory_format=torch.channels_last), torch.float32)
    path = source.export(name, shape=(96, 128)).path
    exported = Detector.load(path, precision="fp32")
    for file in tmp_path.glob("my model.*"):
        if file.suffix != ".json":
            file.write_bytes(file.read_bytes()[:40])
    photos = [photo(index=index) for index in range(40)]
    assert exported.classes == CLASSES
    assert_same(exported.predict(photos), source.predict(photos))
    with pytest.raises(UserError, match="damaged"):
        Detector.load(path)


@NEEDS_NCNN
def test_ncnn_in_fp16_has_half_the_weights(checkpoint):
    source = Detector.load(checkpoint, runtime="torch", precision="fp32")
    whole, half = (source.export(format="ncnn", fp16=fp16).path for fp16 in (False, True))
    assert half.with_suffix(".bin").stat().st_size < 0.7 * whole.with_suffix(".bin").stat().st_size
    assert Detector.load(half.parent).spec.size == (128, 128)


@pytest.mark.parametrize(("name", "library"), [("ncnn", "pnnx"), ("litert", "litert_torch")])
def test_a_missing_extra_is_named(checkpoint, name, library, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=f"format={name} needs {library}. Install it with: pip install"):
        Detector.load(checkpoint, runtime="torch").export(format=name)
    assert not list(tmp_path.iterdir())
