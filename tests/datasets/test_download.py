import hashlib
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from torchvision.datasets.voc import DATASET_YEAR_DICT

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError
from tests.datasets.sets import stems_of, voc_files, write

GETS = 2  # for one download: torchvision first asks where the address redirects to
CONTENTS = {
    "2007": ("VOC2007", "trainval", "a"),
    "2007-test": ("VOC2007", "test", "b"),
    "2012": ("VOC2012", "trainval", "c"),
}


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """Serves three small archives on loopback in place of VOC's. Gives the list of those that were fetched."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.extend([self.path] * (self.command == "GET"))

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    for name, (year, split, stem) in CONTENTS.items():
        files = voc_files(stem, "JPEGImages/", "Annotations/") | {f"ImageSets/Main/{split}.txt": stem}
        with tarfile.open(archive := tmp_path / f"{name}.tar", "w") as tar:
            tar.add(write(tmp_path / name, files), f"VOCdevkit/{year}")
        url, md5 = (
            f"http://127.0.0.1:{server.server_port}/{archive.name}",
            hashlib.md5(archive.read_bytes()).hexdigest(),
        )
        monkeypatch.setitem(DATASET_YEAR_DICT, name, DATASET_YEAR_DICT[name] | {"url": url, "md5": md5})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield requests
    server.shutdown()
    server.server_close()


def test_voc_is_fetched_once_however_many_ask(fetched):
    with ThreadPoolExecutor(3) as pool:
        datasets = list(pool.map(read_dataset, [DataSource(download="voc")] * 3))
    assert [stems_of(dataset) for dataset in datasets] == [{"trainval": "ac", "test": "b"}] * 3
    assert fetched.count("/2007.tar") == fetched.count("/2012.tar") == GETS


def test_a_damaged_archive_is_refused_and_fetched_again(fetched, tmp_path):
    whole = (tmp_path / "2012.tar").read_bytes()
    (tmp_path / "2012.tar").write_bytes(whole[:999])
    with pytest.raises(UserError, match=r"(?s)2012\.tar.*data\.root"):
        read_dataset(DataSource(download="voc"))
    (tmp_path / "2012.tar").write_bytes(whole)
    assert stems_of(read_dataset(DataSource(download="voc")))["trainval"] == "ac"
    assert fetched.count("/2007.tar") == GETS


def test_a_root_means_no_download(fetched, tmp_path):
    assert stems_of(read_dataset(DataSource(tmp_path / "2012", download="voc"))) == {"trainval": "c"}
    assert fetched == []
