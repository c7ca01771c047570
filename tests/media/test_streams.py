from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Event, Thread

import pytest

from detector.errors import UserError
from detector.media import streams
from detector.media.images import encode_jpeg
from detector.media.videos import FrameReader
from tests.inference.models import photo

FRAMES = 30


class Camera(BaseHTTPRequestHandler):
    """Sends Motion JPEG, as a network camera does."""

    def do_GET(self):
        if self.path != "/live.mjpg":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        jpeg = encode_jpeg(photo())
        part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
        self.wfile.write(part * FRAMES)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_slow_reader_gets_the_newest_frame_and_is_told_how_many_it_missed(address, monkeypatch, capsys):
    ended = Event()

    class WatchedReader(FrameReader):
        def frames(self, every):
            yield from super().frames(every)
            ended.set()

    monkeypatch.setattr(streams, "FrameReader", WatchedReader)
    frames = streams.read_live_frames(f"{address}/live.mjpg")
    next(frames)
    assert ended.wait(60)
    assert [frame.number for frame in frames] == [FRAMES - 1]
    assert f"Dropped {FRAMES - 2} of the {FRAMES} frames" in capsys.readouterr().out


def test_a_reader_that_keeps_up_loses_nothing(address, monkeypatch, capsys):
    monkeypatch.setattr(streams, "PATIENCE", 1000)
    assert [frame.number for frame in streams.read_live_frames(f"{address}/live.mjpg")] == list(range(FRAMES))
    assert not capsys.readouterr().out


def test_a_wrong_address_is_named_without_its_token(address):
    with pytest.raises(UserError, match=r"from http://127\.0\.0\.1:\d+/wrong\. "):
        list(streams.read_live_frames(f"{address}/wrong?token=secret"))
