import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector.metrics import intervals, matching
from detector.metrics.scores import score
from tests.metrics.scenes import CAT, CLASSES, found, random_split, record, square


def pycocotools_ap(records, detections, cap=100):
    """[10, C] AP at each IoU threshold."""

    def rows(image, labelled, key, values):
        for box, label, value in zip(labelled.boxes.tolist(), labelled.labels.tolist(), values.tolist(), strict=True):
            bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
            yield {"image_id": image.id, "category_id": label, "bbox": bbox, "area": bbox[2] * bbox[3], key: value}

    truth = COCO()
    annotations = [row for image in records for row in rows(image, image, "iscrowd", image.ignore)]
    truth.dataset = {
        "info": {},
        "images": [{"id": image.id} for image in records],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": [row | {"id": number} for number, row in enumerate(annotations, 1)],
    }
    truth.createIndex()
    results = [row for image, d in zip(records, detections, strict=True) for row in rows(image, d, "score", d.scores)]
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.params.maxDets, evaluator.params.areaRng = [cap], [[0, 1e10]]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][..., 0, 0].mean(axis=1)


@pytest.mark.parametrize(
    ("scene", "standard"),
    [
        ({}, True),
        ({"images": 4, "boxes": 30, "detections": 600}, True),
        ({"images": 2, "boxes": 330, "detections": 400}, False),
    ],
    ids=["ordinary", "over 100 detections", "dense"],
)
def test_equals_pycocotools(scene, standard):
    records, detections = random_split(0, **scene)
    scores = score(records, detections, CLASSES)
    assert (scores.coco_cap == 100) == standard
    ap = pycocotools_ap(records, detections, scores.coco_cap)
    assert [scores.map, scores.map_50, scores.map_75] == pytest.approx([ap.mean(), ap[0].mean(), ap[5].mean()])
    assert [figures.ap for figures in scores.per_class.values()] == pytest.approx(ap.mean(axis=0))


def test_scoring_a_few_images_at_a_time_changes_nothing(monkeypatch):
    records, detections = random_split(1)
    whole = score(records, detections, CLASSES)
    monkeypatch.setattr(matching, "MAX_PAIRS", 50)
    monkeypatch.setattr(intervals, "MAX_VALUES", 1000)
    assert score(records, detections, CLASSES) == whole


def test_a_dense_picture_can_score_full_marks():
    objects = [(CAT, square(place)) for place in range(150)]
    scores = score([record(*objects)], [found(*((*o, 0.9) for o in objects))], CLASSES)
    assert (scores.map, scores.coco_cap, scores.hits_over_cap) == (pytest.approx(1), 150, 0)


def test_a_hit_behind_the_standard_cap_is_counted_aloud():
    noise = [(CAT, square(1), confidence) for confidence in np.linspace(0.9, 0.5, 100)]
    scores = score([record((CAT, square(0)))], [found(*noise, (CAT, square(0), 0.1))], CLASSES)
    assert (scores.map, scores.coco_cap, scores.hits_over_cap) == (0, 100, 1)
    assert scores.voc_map == pytest.approx(1 / 101)
