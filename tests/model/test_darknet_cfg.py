import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from detector.boxes.anchors import Scale
from detector.errors import UserError
from detector.model.darknet_cfg import format_cfg, parse_cfg
from detector.model.layers import Conv, Dropout, MaxPool, Route, Shortcut, Upsample
from tests.model.networks import CFG, NEW_COORDS_CFG, small_spec, spec_of

PATH = Path("small.cfg")


def test_reads_every_section():
    spec = small_spec()
    assert (spec.size, spec.letterbox, spec.classes) == ((64, 96), False, ("0", "1"))
    assert spec.layers[:6] == (
        Conv(8, 3, stride=2),
        MaxPool(2, 2),
        Conv(8, 3, groups=4, activation="mish"),
        Dropout(0.15),
        Shortcut(1),
        Route((4, 1), groups=2, group=1),
    )
    assert spec.layers[9:12] == (Route((6,)), Upsample(2), Route((10, 4)))
    assert spec.scales == (Scale(8, ((10.5, 14), (30, 20)), 1.05), Scale(4, ((4, 6),), 1.0))


def test_what_is_left_out_has_darknets_default():
    text = "[net]\nwidth=32\nheight=32\nletter_box=1\n[conv]\n[max]\nstride=2\n[conv]\nfilters=25\nactivation=linear\n"
    spec = parse_cfg(text + "[yolo]\nanchors=3,4", PATH)
    assert spec.layers[:2] == (Conv(1, 1, norm=False, activation="logistic"), MaxPool(2, 2))
    assert (spec.size, spec.letterbox, len(spec.classes), spec.scales) == (32, True, 20, (Scale(2, ((3, 4),)),))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("=", " =\t"),
        ("\n", " # a note, size=9\n; another\n  "),
        ("30,20\n", "30,20,\n"),
        ("pad=1", "padding=1"),
        ("pad=1", "pad=1\npad=0\ndilation=1\nxnor=0\nstopbackward=1"),
    ],
)
def test_untidy_text_reads_like_clean_text(old, new):
    assert parse_cfg(CFG.replace(old, new), PATH) == small_spec()


@pytest.mark.parametrize("backbone", [None, "tiny", "darknet53"])
def test_what_is_written_reads_back(backbone):
    spec = spec_of(backbone, ("0", "1"), spp=True) if backbone else small_spec()
    assert parse_cfg(format_cfg(spec), PATH) == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[upsample]", "[reorg]", r"\[reorg\] at line 59: this section is not supported"),
        ("[net]", "net:", "not a Darknet cfg"),
        (CFG[CFG.index("[yolo]") :], "", r"no \[yolo\] section"),
        ("width=96", "width=100", "multiples of 32"),
        ("width=96", "width=96000", "width should be one number from 32 to 8192"),
        ("width=96", "width=96\nchannels=1", "channels=3"),
        ("pad=1", "pad=1\ndilation=2", "dilation=2 is not supported"),
        ("pad=1", "pad=1\nshare_index=0", "share_index=0 is not supported"),
        ("pad=1", "pad=0", "has pad=1"),
        ("pad=1", "pad 1", "line 10 is neither"),
        ("size=3", "size=4", "size=4 is supported only"),
        ("size=2", "size=2\npadding=0", "padding= is not supported"),
        ("filters=8", "filters=eight", "filters=eight should hold whole numbers"),
        ("filters=8", "filters=0", "filters should be one number"),
        ("filters=14", "filters=255", "filters=14"),
        ("filters=14", "filters=14\nbatch_normalize=1", "no batch_normalize"),
        ("=mish", "=leaky_0.01", "activation=leaky_0.01 is not supported"),
        ("groups=4", "groups=3", "groups=3 should divide"),
        ("stride=2", "stride=32", "total stride is 64"),
        ("from=-3", "from=0", "same shape"),
        ("from=-3", "from=-3,-2", "one layer"),
        ("from=-3", "from=-3\nweights_type=per_channel", "weights_type=per_channel is not supported"),
        ("layers=-1,1", "layers=-1,50", "earlier layers"),
        ("layers=-1,1", "layers=-1,0", "different sizes"),
        ("layers=-3", "layers=-1", "reads the predictions"),
        ("[route]\nlayers=-3", "", r"only a \[route\] can follow"),
        ("group_id=1", "group_id=2", "group_id should be"),
        ("[upsample]", "[upsample]\nscale=2", "scale=2 is not supported"),
        ("[upsample]", "[upsample]\nstride=16", "does not divide"),
        ("mask=1,2", "mask=1,3", "mask= should"),
        ("num=3", "num=4", "anchors= should"),
        ("4,6", "nan,6", "anchors= should"),
        ("mask=0", "mask=0\nclasses=3", "an earlier"),
        ("mask=1,2", "mask=1,2\nnew_coords=1", "new_coords=1 needs activation=logistic"),
    ],
    ids=lambda text: text[:20],
)
def test_nothing_is_misread_in_silence(old, new, message):
    with pytest.raises(UserError, match=rf"^small\.cfg.*{message}.*$"):
        parse_cfg(CFG.replace(old, new, 1), PATH)


def test_new_coords_moves_the_sigmoid_out_of_the_layers_and_back():
    spec = parse_cfg(NEW_COORDS_CFG, PATH)
    assert spec == replace(small_spec(), new_coords=True)
    assert format_cfg(spec).count("activation=logistic") == 2
    assert parse_cfg(format_cfg(spec), PATH) == spec
    with pytest.raises(UserError, match="the same in every"):
        parse_cfg(CFG.replace("activation=linear\n\n[yolo]", "activation=logistic\n\n[yolo]\nnew_coords=1", 1), PATH)


def test_another_kind_of_nms_gets_a_warning(capsys):
    assert parse_cfg(CFG + "nms_kind=diounms", PATH) == small_spec()
    assert "nms_kind=diounms" in capsys.readouterr().out


def test_needs_no_torch():
    code = "import sys, detector.model.darknet_cfg; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
