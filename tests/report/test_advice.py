import pytest

from detector.metrics.errors import confusion_matrix
from detector.metrics.matching import match
from detector.metrics.scores import score
from detector.report.advice import verdict
from tests.metrics.scenes import BIRD, CAT, CLASSES, DOG, found, record, square


def judged(labels):
    """The verdict on a model that finds every cat and nothing else, with one object of these labels an image."""
    records = [record((label, square(0)), id=n) for n, label in enumerate(labels)]
    detections = [found((CAT, square(0), 0.9)) if label == CAT else found() for label in labels]
    return verdict(score(records, detections, CLASSES), confusion_matrix(match(records, detections), 3, 0.25))


@pytest.mark.parametrize(
    ("images", "headline"), [(60, "Very good:"), (12, "Between good and very good:"), (3, "Between weak and very good")]
)
def test_a_grade_is_firm_only_if_the_whole_interval_earns_it(images, headline):
    assert judged([CAT] * images)[0].startswith(headline)


def test_classes_with_one_box_do_not_swing_the_verdict():
    headline, *sentences = judged([CAT] * 60 + [DOG, BIRD])
    assert headline.startswith("Very good:")
    assert "fewer than 5 boxes here: dog, bird." in " ".join(sentences)


def test_a_missed_class_with_enough_boxes_does():
    assert judged([CAT] * 60 + [DOG] * 20)[0].startswith("Fair:")
