"""CocoAP and VocAP as a user of torchmetrics expects them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.detection import MeanAveragePrecision

from detector.metrics.coco import CocoAP
from detector.metrics.precision import COCO_IOUS, COCO_RECALLS
from detector.metrics.scores import score
from detector.metrics.voc import VocAP
from tests.metrics.scenes import CLASSES, random_split


def batch(seed=0):
    """Boxes of all three of COCO's sizes, as `preds` and `target`."""
    preds, target = [], []
    for number, (record, found) in enumerate(zip(*random_split(seed), strict=True)):
        zoom = 0.25 if number % 2 else 1
        preds.append({"boxes": found.boxes * zoom, "scores": found.scores, "labels": found.labels})
        target.append({"boxes": record.boxes * zoom, "labels": record.labels, "iscrowd": record.ignore.astype(int)})
    return [[{key: torch.tensor(array) for key, array in image.items()} for image in side] for side in (preds, target)]


@pytest.mark.parametrize("class_metrics", [True, False])
@pytest.mark.parametrize("seed", [0, 1])
def test_every_key_equals_that_of_the_stock_metric(seed, class_metrics):
    # Its default thresholds are fp32, which pycocotools' are not.
    exact = {"iou_thresholds": COCO_IOUS.tolist(), "rec_thresholds": COCO_RECALLS.tolist()}
    expected = MeanAveragePrecision(class_metrics=class_metrics, **exact)(*batch(seed))
    result = CocoAP(3, class_metrics=class_metrics)(*batch(seed))
    assert min(expected[f"map_{size}"] for size in ("small", "medium", "large")) > 0
    torch.testing.assert_close({key: result[key] for key in expected}, expected)


def test_batches_add_up_until_a_reset():
    metrics, (preds, target) = MetricCollection([CocoAP(3), VocAP(3)]), batch()
    metrics.update(*batch(1))
    metrics.reset()
    for start in range(0, len(preds), 5):
        metrics.update(preds[start : start + 5], target[start : start + 5])
    torch.testing.assert_close(metrics.compute(), CocoAP(3)(preds, target) | VocAP(3)(preds, target))


@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
def test_records_give_the_figures_of_score(box_format):
    records, detections = random_split(0)
    metric = CocoAP(3, box_format=box_format)
    for record, found in sorted(zip(records, detections, strict=True), key=lambda pair: pair[0].id):
        metric.add(record, found)
    expected = [figures.ap for figures in score(records, detections, CLASSES).per_class.values()]
    assert metric.compute()["ap"].tolist() == pytest.approx(expected)


def test_nothing_to_find_gives_minus_one_and_a_stray_label_is_refused():
    assert CocoAP(3)([], [])["map"] == VocAP(3)([], [])["voc_map"] == -1
    with pytest.raises(ValueError, match="Labels must run from 0 to 1"):
        CocoAP(2).update(*batch())


def compute_on_one_of_two_ranks(rank, folder):
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
    results = []
    for cut in (9, 12):  # the second leaves rank 1 without any image
        shard, metrics = slice(cut, None) if rank else slice(cut), MetricCollection([CocoAP(3), VocAP(3)])
        metrics.update(*(side[shard] for side in batch()))
        results.append(metrics.compute())
    torch.save(results, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_ranks_with_unequal_shards_agree_with_one_process(tmp_path):
    command = [sys.executable, "-m", "tests.metrics.test_torchmetrics", tmp_path]
    ranks = [subprocess.Popen([*command, rank], cwd=Path(__file__).parents[2]) for rank in "01"]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    expected = CocoAP(3)(*batch()) | VocAP(3)(*batch())
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), [expected, expected])


if __name__ == "__main__":
    compute_on_one_of_two_ranks(int(sys.argv[2]), Path(sys.argv[1]))
