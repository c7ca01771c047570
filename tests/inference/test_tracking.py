from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

from detector.inference.result import Result
from detector.inference.tracking import MAX_HELD_FRAMES, tracked
from detector.media.videos import Frame
from tests.inference.models import CLASSES, blob_detector, save_video, scene


def result(boxes, labels=None, scores=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    labels = np.array(labels or [0] * len(boxes), np.int64)
    scores = np.array(scores or [0.9] * len(boxes), np.float32)
    return Result(boxes, scores, labels, CLASSES, "frame.jpg", (640, 480))


def square(x, y, side=40):
    return [x, y, x + side, y + side]


def ids(results):
    return [found.tracks.tolist() for found in tracked(results, one_video=True)]


def test_a_video_of_objects_that_cross_and_hide_is_counted_exactly(tmp_path):
    """Two red squares cross, and are one blob meanwhile. A green one passes behind a wall, and a blue one blinks."""
    frames = []
    for t in range(60):
        boxes = [square(5 * t, 20 + t // 2, 24), square(295 - 5 * t, 55 - t // 2, 24), square(10 + 4 * t, 120, 24)]
        boxes += [] if 20 <= t < 28 else [square(200, 180, 24)]
        frames.append(scene(320, 224, boxes, [0, 0, 1, 2][: len(boxes)]))
        frames[-1][100:160, 130:180] = 0
    results = list(blob_detector(size=320).stream(save_video(tmp_path / "a.avi", frames), track=True))
    assert [found.picture.number for found in results] == list(range(60))
    assert {track for found in results for track in found.tracks} == {1, 2, 3, 4}

    def red_from_the_left(found):
        red = found[found.labels == 0]
        return red.tracks[red.boxes[:, 0].argsort()].tolist()

    assert red_from_the_left(results[0]) == red_from_the_left(results[-1])[::-1]


@pytest.mark.parametrize("seed", range(5))
def test_ids_survive_noise_misses_and_crossings(seed):
    rng = np.random.default_rng(seed)
    starts, ends = rng.uniform(0, 400, (2, 6, 2))
    sides, truths, results = rng.uniform(30, 70, 6), [], []
    for time in np.linspace(0, 1, 90):
        seen = rng.permutation(np.flatnonzero(rng.random(6) > min(time, 0.1)))
        boxes = [square(*(starts[n] + time * (ends[n] - starts[n])), sides[n]) for n in seen]
        results.append(result(boxes + rng.normal(0, 1, (len(seen), 4))))
        truths.append(seen.tolist())
    pairs = {pair for truth, found in zip(truths, ids(results), strict=True) for pair in zip(truth, found, strict=True)}
    assert len(pairs) == len({track for _, track in pairs}) == 6


def test_a_false_detection_in_one_frame_is_dropped_but_an_object_s_first_frames_are_kept():
    results = [result([square(0, 0)] + [square(300, 300)] * (t == 4) + [square(500, 0)] * (t >= 6)) for t in range(10)]
    assert ids(results) == [[1]] * 6 + [[1, 2]] * 4
    assert ids(results[:2]) == [[1], [1]]


def test_an_object_keeps_its_id_when_its_class_wavers():
    assert ids(result([square(3 * t, 0)], [t % 2]) for t in range(10)) == [[1]] * 10


def test_an_object_with_a_box_of_each_of_two_classes_is_one_object():
    tall, short = [0, 0, 40, 100], [0, 0, 40, 70]
    results = [result([tall], [0])] * 4 + [result([short, tall], [1, 0])] * 6 + [result([short], [1])] * 6
    assert ids(results) == [[1]] * 16


def test_a_small_object_on_a_large_one_is_another_object():
    assert ids([result([square(0, 0, 200), square(80, 80)], [0, 1])] * 5) == [[1, 2]] * 5


def test_an_object_that_enters_where_another_left_is_a_new_one():
    leaving = [result([[x, 100, min(x + 40, 640), 140]]) for x in range(540, 640, 8)]
    assert {track for found in ids([*leaving, *[result([])] * 10, *leaving[::-1]]) for track in found} == {1, 2}


@pytest.mark.parametrize("speed", [2, 3, 6])
@pytest.mark.parametrize("label_of_a_part", [0, 1])
def test_an_object_whose_box_shrinks_as_it_passes_behind_a_wall_keeps_its_id(speed, label_of_a_part):
    def seen(x):
        left, right = (x, min(x + 50, 200)) if x < 200 else (max(x, 300), x + 50)
        if right - left < 15:
            return result([])
        return result([[left, 100, right, 150]], [0 if right - left > 25 else label_of_a_part])

    assert {track for found in ids(map(seen, range(50, 400, speed))) for track in found} == {1}


@pytest.mark.parametrize("fps", [30, 5])
def test_a_weaker_box_across_two_objects_is_not_a_third(fps):
    pair = [square(100, 100), square(135, 110)]
    results = [result(pair)] * 5 + [result([*pair, square(118, 105)], scores=[0.9, 0.9, 0.6])] * 10
    frames = (replace(found, picture=Frame("a.mp4", number, fps, None)) for number, found in enumerate(results))
    assert ids(frames) == [[1, 2]] * 15


def test_a_box_across_two_objects_is_no_third_in_the_first_frames_either():
    boxes = [square(100, 100), square(135, 110), square(118, 105)]
    assert ids([result(boxes, scores=[0.9, 0.9, 0.6])] * 10) == [[1, 2]] * 10


def test_a_weaker_object_beside_one_other_is_counted():
    results = [result([square(100, 100)])] * 5 + [result([square(100, 100), square(118, 105)], scores=[0.9, 0.6])] * 5
    assert ids(results)[-1] == [1, 2]


def test_a_small_fast_object_is_followed():
    assert ids(result([square(15 * t, 5 * t, 10)]) for t in range(20)) == [[1]] * 20


def test_a_trail_holds_the_latest_centres():
    *_, last = tracked((result([square(t, 0)]) for t in range(100)), one_video=True)
    assert last.trails[0].tolist() == [[t + 20, 20] for t in range(40, 100)]


def test_only_a_few_frames_are_held_back():
    taken = count()
    flickering = (result([square(0, 0)] * (next(taken) % 2)) for _ in count())
    assert len(list(islice(tracked(flickering, one_video=True), 20))) == 20
    assert next(taken) <= 21 + MAX_HELD_FRAMES
