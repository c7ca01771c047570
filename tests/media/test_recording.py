import numpy as np
import pytest

from detector.media.recording import Mp4Writer, WebmWriter
from detector.media.videos import read_frames

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


@pytest.mark.parametrize("kind", [WebmWriter, Mp4Writer])
@pytest.mark.parametrize("fps", [30_000 / 1001, 0.2])
def test_frames_come_back_with_their_colours_and_speed(tmp_path, capsys, kind, fps):
    if kind is Mp4Writer:
        pytest.importorskip("av")
    writer = kind(path := tmp_path / f"é 12:30{kind.suffix}", fps, (65, 47))
    for colour, shape in zip(COLOURS, [(47, 65, 3), (47, 65, 3), (100, 20, 3)], strict=True):
        writer.write(np.full(shape, colour, np.uint8))
    writer.close()
    frames = list(read_frames(str(path)))
    np.testing.assert_allclose([frame.pixels.mean(axis=(0, 1)) for frame in frames], COLOURS, atol=10)
    np.testing.assert_allclose(frames[0].pixels.shape, (47, 65, 3), atol=1)
    assert frames[0].fps == pytest.approx(fps, rel=0.02)
    assert not capsys.readouterr().out
