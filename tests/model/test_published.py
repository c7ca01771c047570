"""Every download here is from a server on the loopback address. The published addresses are never asked."""

import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

from detector import Detector, UserError
from detector.commands.main import main
from detector.model.checkpoint import load_network
from detector.model.darknet_cfg import format_cfg, parse_cfg
from detector.model.darknet_files import HEADER, save_darknet
from detector.model.published import PUBLISHED, Published, download
from detector.model.published.networks import SPECS
from tests.model.networks import shapes_only, trained

NAME = "yolov4-tiny"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    save_darknet(trained(SPECS[NAME]()), path := tmp_path_factory.mktemp("site") / f"{NAME}.weights")
    return path


@pytest.fixture
def site(served, tmp_path, monkeypatch):
    """A server of random weights, which stands in for every published site. `site.asked` lists its requests."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served.parent))
    server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in PUBLISHED:
        checksum = f"sha1:{hashlib.sha1(served.read_bytes()).hexdigest()}"
        monkeypatch.setitem(PUBLISHED, name, Published((server.url,), checksum))
    monkeypatch.setenv("DETECTOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DETECTOR_MIRROR", raising=False)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "size"),
    [("yolov3", 248_007_048), ("yolov3-tiny", 35_434_956), ("yolov4", 257_717_640), ("yolov4-tiny", 24_251_276)],
)
def test_each_network_fills_a_file_of_the_published_size(name, size):
    spec = SPECS[name]()
    state = shapes_only(spec).state_dict()
    assert len(HEADER) + sum(4 * tensor.numel() for tensor in state.values() if tensor.is_floating_point()) == size
    assert parse_cfg(format_cfg(spec), name).layers == spec.layers
    assert (len(spec.classes), spec.classes[9], spec.classes[-1]) == (80, "traffic light", "toothbrush")


def test_a_model_is_downloaded_once_and_then_predicts(site):
    for _ in range(2):
        detector = Detector.load(NAME, size=64, runtime="torch")
    assert site.asked == [f"/{NAME}.weights"]
    assert (detector.classes[16], detector.spec.letterbox, detector.spec.centred) == ("dog", False, True)
    assert len(detector.predict(np.zeros((48, 64, 3), np.uint8), conf=0)[0])


def test_a_model_is_fine_tuned_by_name(site, shapes, tmp_path):
    quick = ["size=64", "batch_size=2", "trainer.max_steps=1", "trainer.accelerator=cpu", "trainer.precision=32-true"]
    main(["train", f"weights={NAME}", f"data.root={shapes}", *quick, "out=run"])
    assert load_network(tmp_path / "run/best.ckpt").spec.scales == SPECS[NAME]().scales


def test_a_damaged_copy_in_the_cache_is_replaced(site, served):
    download(NAME).write_bytes(b"cut short")
    assert download(NAME).read_bytes() == served.read_bytes()


def test_a_file_with_another_checksum_is_discarded(site, monkeypatch, tmp_path):
    monkeypatch.setitem(PUBLISHED, NAME, Published((site.url,), "sha1:" + "0" * 40))
    with pytest.raises(UserError, match="does not have the published checksum"):
        Detector.load(NAME)
    assert not list((tmp_path / "cache/darknet").iterdir())


def test_a_failed_download_says_where_to_put_the_file(site):
    with pytest.raises(UserError, match=r"could not be downloaded .* save it as .*yolov3\.weights"):
        Detector.load("yolov3")


def test_the_next_site_is_tried_and_a_mirror_replaces_them_all(site, monkeypatch):
    monkeypatch.setitem(PUBLISHED, NAME, Published((f"{site.url}/gone", site.url), PUBLISHED[NAME].checksum))
    download(NAME).unlink()
    monkeypatch.setenv("DETECTOR_MIRROR", f"{site.url}/")
    download(NAME)
    assert site.asked == [f"/gone/{NAME}.weights", f"/{NAME}.weights", f"/{NAME}.weights"]
