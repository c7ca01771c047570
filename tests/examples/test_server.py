"""examples/server.py, as a real process on a free port of this machine."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from detector import Detector
from tests.manual import readers_files

__all__ = ["readers_files"]

pytest.importorskip("uvicorn")
SERVER = Path(__file__).parents[2] / "examples/server.py"


@pytest.fixture(scope="module")
def ask(readers_files):
    """A function that sends one request, and returns the status and the body of the answer."""
    command = [sys.executable, SERVER, readers_files / "model.onnx", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"running on http://(.+):(\d+)", line) for line in process.stderr)
            host, port = next(filter(None, addresses)).groups()
            assert host == "127.0.0.1"

            def send(method, path, body=None, headers=None):
                with closing(HTTPConnection(host, int(port), timeout=120)) as connection:
                    connection.request(method, path, body, headers or {})
                    response = connection.getresponse()
                    return response.status, response.read()

            yield send
        finally:
            process.terminate()


def test_clients_get_the_detectors_own_answer(ask, readers_files):
    photo = (readers_files / "dog.jpg").read_bytes()
    [found] = Detector.load(readers_files / "model.onnx").predict([photo], conf=0.3)
    assert len(found)
    with ThreadPoolExecutor(8) as clients:
        [(status, body)] = set(clients.map(lambda _: ask("POST", "/detect?conf=0.3", photo), range(24)))
    assert status == 200
    assert json.loads(body) == {"width": 160, "height": 120, "detections": found.to_dict()["detections"]}
    assert json.loads(ask("GET", "/classes")[1]) == ["circle", "square", "triangle"]


def test_bad_requests_are_refused_and_the_server_carries_on(ask, readers_files):
    photo = (readers_files / "dog.jpg").read_bytes()
    Image.new("1", (8000, 8000)).save(huge := BytesIO(), "PNG")
    for query, body in [("", b""), ("", b"text"), ("", photo[:300]), ("?conf=high", photo), ("?conf=7", photo)]:
        status, answer = ask("POST", f"/detect{query}", body)
        assert (status, list(json.loads(answer))) == (400, ["error"])
    assert b"more than 50,000,000 pixels" in ask("POST", "/detect", huge.getvalue())[1]
    assert ask("POST", "/detect", headers={"Content-Length": "20000001"})[0] == 413
    assert ask("POST", "/detect", photo)[0] == 200
