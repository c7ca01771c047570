import numpy as np

from detector.inference import ranking
from detector.inference.result import Result


def result(shade, *scores):
    boxes = np.tile(np.float32([8, 8, 24, 24]), (len(scores), 1))
    picture = np.full((32, 32, 3), shade, np.uint8)
    return Result(boxes, np.float32(scores), np.zeros(len(scores), np.int64), ["thing"], picture, (32, 32))


def test_doubt_comes_first_among_different_pictures():
    assert ranking.rank([result(0, 0.95), result(120, 0.4), result(240)]) == [2, 1, 0]


def test_copies_of_a_chosen_picture_come_last():
    assert ranking.rank([result(0, 0.3), result(0, 0.3), result(200, 0.8)]) == [0, 2, 1]


def test_every_picture_gets_one_place(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_DIVERSE", 2)
    assert sorted(ranking.rank([result(7, 1.0)] * 5)) == list(range(5))
    assert ranking.rank([]) == []
