import numpy as np
import pytest

from detector.metrics import intervals
from detector.metrics.matching import match
from detector.metrics.precision import Outcomes, voc_ap
from detector.metrics.scores import score
from tests.datasets.sets import read
from tests.datasets.splits.scenes import files, photo
from tests.metrics.scenes import CAT, CLASSES, found, random_split, record, square


def sample(rng, images, boxes=1):
    """A model that finds all of an image's boxes 70% of the time, and raises one false alarm an image."""
    objects = [(CAT, square(place)) for place in range(boxes)]
    answers = []
    for _ in range(images):
        hits = [(*labelled, rng.uniform(0.3, 1)) for labelled in objects] if rng.random() < 0.7 else []
        answers.append(found(*hits, (CAT, square(99), rng.uniform(0, 0.6))))
    return score([record(*objects, id=n) for n in range(images)], answers, CLASSES)


def test_a_draw_scores_as_its_images_would_if_they_were_repeated():
    records, detections = random_split(0, detections=10)
    for number, image in enumerate(detections):
        image.scores[:] += np.linspace(1e-3, 0, len(image)) + number * 1e-6  # no ties
    matches = match(records, detections)
    outcomes = Outcomes(matches.hit[None], ~(matches.hit | matches.excused)[None], ~matches.truth.ignore)
    resampled = intervals.resampled_ap(matches, outcomes, 3, np.arange(12))[..., 0]
    times = np.random.default_rng(0).multinomial(12, np.full(12, 1 / 12), intervals.RESAMPLES)
    for draw, counts in enumerate([np.ones(12, int), *times[:5]]):
        images = np.repeat(np.arange(12), counts)
        _, expected = voc_ap(match([records[n] for n in images], [detections[n] for n in images]), 3)
        assert resampled[draw] == pytest.approx(expected, nan_ok=True)


def test_the_interval_usually_holds_the_true_score():
    rng = np.random.default_rng(0)
    truth = sample(rng, 3000).map_50
    ends = np.array([sample(rng, 40).intervals["map_50"] for _ in range(60)])
    assert ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() >= 0.88
    assert np.diff(ends).mean() < 0.35


def test_images_narrow_it_and_boxes_that_fail_together_do_not():
    def width(images, boxes):
        low, high = sample(np.random.default_rng(1), images, boxes).intervals["map"]
        return high - low

    assert width(400, 1) < 0.5 * width(25, 16)


def test_copies_of_the_images_do_not_narrow_it():
    records, detections = random_split(0, detections=10)
    once = score(records, detections, CLASSES)
    thrice = score([*records] * 3, [*detections] * 3, CLASSES, groups=np.tile(np.arange(len(records)), 3))
    assert np.diff(thrice.intervals["map_50"]) == pytest.approx(np.diff(once.intervals["map_50"]), abs=0.02)


def test_a_perfect_score_on_three_images_is_not_certain():
    scores = score([record((CAT, square(0)), id=n) for n in range(3)], [found((CAT, square(0), 0.9))] * 3, CLASSES)
    assert scores.intervals["map_50"] == pytest.approx([0.05 ** (1 / 3), 1])


def test_copies_of_one_photo_count_once_by_default(tmp_path):
    photos = {f"{n}{'xyz'[copy]}": photo(n).exposed(1 - copy / 5) for n in range(4) for copy in range(3)}
    records = read(tmp_path, files(photos)).splits["train"]
    perfect = [found((CAT, image.boxes[0].tolist(), 0.9)) for image in records]
    assert score(records, perfect, CLASSES).intervals["map_50"] == pytest.approx([0.05 ** (1 / 4), 1])
