import struct

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from detector.errors import UserError
from detector.model import darknet_files
from detector.model.darknet_files import load_darknet, save_darknet
from detector.model.folding import folded
from detector.model.layers import Conv, Shortcut
from tests.model.networks import CFG, CLASSES, IMAGES, shapes_only, small_spec, spec_of, trained


@pytest.fixture
def weights(tmp_path):
    save_darknet(trained(replace(small_spec(), classes=CLASSES)), tmp_path / "pets.weights")
    return tmp_path / "pets.weights"


@pytest.mark.parametrize("header", [struct.pack("<4i", 0, 1, 0, 7), struct.pack("<3iQ", 0, 2, 5, 7)])
def test_the_layout_of_a_file_on_paper(tmp_path, header):
    """A normalised convolution has its shift, scale, mean, variance and kernel; a plain one its bias and kernel."""
    (tmp_path / "a.cfg").write_text(
        "[net]\nwidth=32\nheight=32\n[conv]\nbatch_normalize=1\nactivation=leaky\n"
        "[conv]\nfilters=6\nactivation=linear\n[yolo]\nclasses=1\nanchors=3,4"
    )
    values = np.array([1, 3, 10, 4, 1, 2, 4, *range(6), *[10] * 6], "<f4").tobytes()
    (tmp_path / "a.weights").write_bytes(header + values)
    network = load_darknet(tmp_path / "a.weights")
    red = torch.tensor([[[[255, 0, 0]]]])  # (1 - 10) / 2 * 3 + 1 = -12.5, which leaks as -1.25
    assert network(red).flatten().tolist() == pytest.approx([n - 12.5 for n in range(6)], abs=1e-3)
    save_darknet(network, tmp_path / "b")
    assert (tmp_path / "b.weights").read_bytes()[20:] == values


@pytest.mark.parametrize("letterbox", [False, True])
def test_a_model_survives_the_round_trip(tmp_path, letterbox):
    network = trained(replace(small_spec(), classes=("café au lait", "犬"), letterbox=letterbox))
    save_darknet(network.to(memory_format=torch.channels_last), tmp_path / "a.weights")
    loaded = load_darknet(tmp_path / "a.weights")
    assert loaded.spec == network.spec
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("fold", [False, True])
def test_normalisation_and_timms_slope_are_exported_exactly(tmp_path, fold):
    layers = tuple(
        replace(layer, activation="leaky_0.01") if isinstance(layer, Conv | Shortcut) and place < 7 else layer
        for place, layer in enumerate(small_spec().layers)
    )
    network = trained(replace(small_spec(), layers=layers, mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.25)))
    save_darknet(folded(network) if fold else network, tmp_path / "a.weights")
    torch.testing.assert_close(load_darknet(tmp_path / "a.weights")(IMAGES), network(IMAGES))


def test_a_timm_backbone_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="resnet18"):
        save_darknet(shapes_only(spec_of("resnet18")), tmp_path / "a.weights")
    assert not any(tmp_path.iterdir())


def test_where_the_cfg_and_names_come_from(weights):
    assert load_darknet(weights).spec.classes == CLASSES
    cfg = weights.with_suffix(".cfg").rename(weights.with_name("other.cfg"))
    names = weights.with_suffix(".names").rename(weights.with_name("classes.txt"))
    assert load_darknet(weights, cfg).spec.classes == ("0", "1")
    assert load_darknet(weights, cfg, names).spec.classes == CLASSES
    names.rename(cfg.with_suffix(".names"))
    assert load_darknet(weights, cfg).spec.classes == CLASSES
    with pytest.raises(UserError, match=r"pets\.cfg.*cfg="):
        load_darknet(weights)


def test_files_saved_on_windows(weights):
    weights.with_suffix(".cfg").write_bytes(CFG.replace("\n", "\r\n").encode("utf-8-sig") + "# größe".encode("cp1252"))
    weights.with_suffix(".names").write_bytes("cat \r\ndog\r\n\r\n".encode("utf-8-sig"))
    assert load_darknet(weights).spec == replace(small_spec(), classes=CLASSES, centred=True)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".weights", lambda old: old[:-4], r"holds 1,082 values, but .*pets\.cfg needs 1,083"),
        (".weights", lambda old: old + bytes(4), "holds 1,084 values"),
        (".weights", lambda old: old[:-1], "cut short"),
        (".weights", lambda old: b"", "cut short"),
        (".weights", lambda old: b"<html>Not found</html>\r\n", "not a Darknet weights file"),
        (".weights", lambda old: old[:-4] + struct.pack("<f", np.nan), "not finite"),
        (".names", lambda old: old + b"bird", "3 names, but .* 2 classes"),
        (".names", lambda old: old.decode().encode("utf-16"), "not UTF-8"),
        (".cfg", lambda old: old.decode().encode("utf-16"), "not a Darknet cfg"),
        (".cfg", lambda old: old + bytes(2**20), "too large"),
    ],
)
def test_a_wrong_file_is_named(weights, suffix, change, message):
    path = weights.with_suffix(suffix)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=rf"pets\{suffix}.*{message}"):
        load_darknet(weights)


def test_a_huge_network_is_refused_before_it_is_built(weights, monkeypatch):
    weights.with_suffix(".cfg").write_text(CFG.replace("filters=8", "filters=100000"))
    monkeypatch.setattr(darknet_files, "Network", lambda _: pytest.fail("built it"))
    with pytest.raises(UserError, match="needs 22,5"):
        load_darknet(weights)
