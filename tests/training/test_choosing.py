"""The rules of `model=auto`."""

import cv2
import numpy as np
import pytest
import timm
from omegaconf import OmegaConf

from detector.datasets.records import Dataset, Record, Records
from detector.inference.loading import Loading
from detector.settings import preset
from detector.training import choosing
from detector.training.choosing import choose, trains_backbone
from tests.training.helpers import at_step, interrupt, run


@pytest.fixture
def photos(tmp_path):
    def make(object_side, long_side=640, varied=True):
        rng, records = np.random.default_rng(0), []
        for number in range(8):
            colour = rng.integers(256, size=3) if varied else 200 + rng.integers(4, size=3)
            cv2.imwrite(str(path := tmp_path / f"{number}.png"), np.full((30, 40, 3), colour, np.uint8))
            box = np.array([[0, 0, object_side, object_side]], np.float32)
            records.append(Record(path, number, long_side, long_side * 3 // 4, box, np.array([0]), np.array([False])))
        return Records.of(records)

    return make


def chosen(records, device="cpu", model=(), framing=(), **options):
    dataset = Dataset(("thing",), {"train": records, "val": records})
    choice = choose(preset("model", "auto") | dict(model), dataset, Loading("", **dict(framing)), device, **options)
    return choice.model["backbone"].split("_")[0].split(".")[0], choice.model["size"], choice.tile


@pytest.mark.parametrize(
    ("pictures", "options", "wanted"),
    [
        ({"object_side": 200}, {}, ("vit", 288, None)),
        ({"object_side": 80}, {}, ("vit", 384, None)),
        ({"object_side": 200}, {"minutes": 20}, ("vit", 352, None)),
        ({"object_side": 200}, {"minutes": 1e-5}, ("resnet18", 320, None)),
        ({"object_side": 200, "varied": False}, {}, ("resnet18", 320, None)),
        ({"object_side": 40}, {}, ("resnet18", 448, None)),
        ({"object_side": 20, "long_side": 320}, {}, ("resnet18", 320, None)),
        ({"object_side": 20, "long_side": 4000}, {}, ("resnet18", 448, 1792)),
        ({"object_side": 20, "long_side": 4000}, {"framing": {"tile": 0}}, ("resnet18", 448, None)),
        ({"object_side": 200, "varied": False}, {"device": "cuda"}, ("vit", 448, None)),
        ({"object_side": 200}, {"convolutional": True}, ("resnet18", 320, None)),
        ({"object_side": 40}, {"model": {"pretrained": False}}, ("resnet18", 320, None)),
        ({"object_side": 200}, {"model": {"size": 96}}, ("resnet18", 96, None)),
        ({"object_side": 40}, {"model": {"backbone": "resnet34"}}, ("resnet34", 320, None)),
    ],
    ids=str,
)
def test_the_choice(photos, pictures, options, wanted):
    assert chosen(photos(**pictures), **options) == wanted


def test_a_class_with_many_boxes_gets_the_resnet(photos):
    records = photos(object_side=200)
    assert [chosen(records.take(np.arange(count) % 8))[0] for count in (999, 1000)] == ["vit", "resnet18"]


def test_settings_for_training_the_backbone_rule_a_vit_out():
    assert [trains_backbone(freeze, {}) for freeze in (None, 5, 3)] == [False, False, True]
    assert trains_backbone(None, {"backbone_share": 0.05})


def test_a_run_announces_and_records_its_choice_and_keeps_it_on_resuming(shapes, tmp_path, monkeypatch, capsys):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    monkeypatch.setattr(choosing, "VIT_OBJECT", 1000)
    arguments = f"data.root={shapes}", "size=64", "trainer.max_steps=3", "trainer.accelerator=cpu", f"out={tmp_path}"
    with at_step(1, interrupt), pytest.raises(SystemExit):
        run(*arguments)
    assert "Chose model=resnet18_aligned for small objects." in capsys.readouterr().out
    monkeypatch.setattr(choosing, "CONVOLUTIONAL", "dinov2_base")
    run(*arguments)
    output, model = capsys.readouterr().out, OmegaConf.load(tmp_path / "config.yaml").model
    assert "Chose" not in output
    assert "ms a picture" in output
    assert (model.backbone, model.width) == ("resnet18.tv_in1k", 64)
