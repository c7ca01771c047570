import numpy as np
import pytest
import torch

from detector.assign import matrix, max_iou
from detector.assign.max_iou import BACKGROUND, IGNORED, MaxIoUAssigner
from detector.boxes.iou import broadcast_iou, pairwise_iou
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from tests.assign.scenes import (
    answers,
    grid_boxes,
    iou,
    labelled,
    scattered_boxes,
    share_inside,
    shuffled,
    yolov3_scales,
)

RULES = ["by_iou", "last_wins"]


@pytest.fixture(params=["whole", "in pieces"])
def _pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(matrix, "BLOCK", 4)
        monkeypatch.setattr(matrix, "chunk_length", lambda width, device: 3)


def random_assigner(rng, conflicts):
    return MaxIoUAssigner(
        pos_iou_thr=rng.choice([0, 0.25, 0.5, 0.75]),
        neg_iou_thr=[0.25, 0.5, (0.125, 0.25)][rng.integers(3)],
        min_pos_iou=rng.choice([0, 0, 0.25]),
        match_low_quality=rng.random() < 0.85,
        gt_max_assign_all=rng.random() < 0.5,
        ignore_iof_thr=rng.choice([-1, 0.5]),
        ignore_wrt_candidates=rng.random() < 0.5,
        conflicts=conflicts,
    )


def slowly(assigner, priors, boxes, labels, regions):
    """The four steps, one prior and one box at a time."""
    if not boxes:
        return [BACKGROUND] * len(priors)

    def excluded(prior):
        pairs = [(prior, region) if assigner.ignore_wrt_candidates else (region, prior) for region in regions]
        return assigner.ignore_iof_thr > 0 and any(share_inside(*pair) > assigner.ignore_iof_thr for pair in pairs)

    overlaps = [[-1 if excluded(prior) else iou(box, prior) for prior in priors] for box in boxes]
    order, columns = list(range(len(boxes))), range(len(priors))
    if assigner.conflicts == "by_iou":
        order.sort(key=lambda k: (boxes[k], labels[k]))
    low, high = assigner.neg_iou_thr if isinstance(assigner.neg_iou_thr, tuple) else (0, assigner.neg_iou_thr)
    result = [IGNORED] * len(priors)
    for p in columns:
        k = max(order, key=lambda k: overlaps[k][p])
        if low <= overlaps[k][p] < high:
            result[p] = BACKGROUND
        if overlaps[k][p] >= assigner.pos_iou_thr:
            result[p] = k + 1
    if not assigner.match_low_quality:
        return result

    if assigner.conflicts == "last_wins":
        for k, row in enumerate(overlaps):
            best = [p for p in columns if row[p] == max(row) >= assigner.min_pos_iou]
            for p in best if assigner.gt_max_assign_all else best[:1]:
                result[p] = k + 1
        return result
    pairs = [(k, p) for k in order for p in columns if overlaps[k][p] > 0 and overlaps[k][p] >= assigner.min_pos_iou]
    pairs.sort(key=lambda pair: -overlaps[pair[0]][pair[1]])
    owners, reserved = {}, {}
    for k, p in pairs:
        if k not in reserved and p not in owners:
            owners[p], reserved[k] = k, overlaps[k][p]
    for k, p in pairs:
        if assigner.gt_max_assign_all and reserved.get(k) == overlaps[k][p]:
            owners.setdefault(p, k)
    return [owners[p] + 1 if p in owners else result[p] for p in columns]


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize("conflicts", RULES)
def test_agrees_with_the_slow_version(conflicts):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        assigner, side = random_assigner(rng, conflicts), rng.choice([2, 8])
        priors, boxes, regions = (grid_boxes(rng, rng.integers(most), side) for most in (40, 16, 3))
        labels = torch.tensor(rng.integers(0, 3, len(boxes)))
        result = assigner.assign(priors, boxes, labels, regions)
        wanted = slowly(assigner, priors.tolist(), boxes.tolist(), labels.tolist(), regions.tolist())
        assert result.gt_inds.tolist() == wanted, seed
        assert result.labels.tolist() == [labels[k - 1] if k > 0 else -1 for k in wanted], seed


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize("conflicts", RULES)
def test_a_batch_equals_its_images_one_by_one(conflicts):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        assigner = random_assigner(rng, conflicts)
        images, regions = ([grid_boxes(rng, count) for count in rng.permutation(n)] for n in ([0, 2, 9], [0, 1, 2]))
        truth, own_priors = labelled(rng, images), torch.stack([grid_boxes(rng, 30) for _ in images])
        priors = own_priors if seed % 2 else own_priors[0]
        batch = assigner.assign(priors, truth.boxes, truth.labels.clamp(min=0), labelled(rng, regions).boxes)
        for n, boxes in enumerate(images):
            alone = assigner.assign(priors.expand(3, -1, -1)[n], boxes, truth.labels[n, : len(boxes)], regions[n])
            assert all(torch.equal(part[n], own) for part, own in zip(batch, alone, strict=True)), seed


def test_the_order_of_the_boxes_changes_nothing():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        assigner, priors = random_assigner(rng, "by_iou"), grid_boxes(rng, 30, side=3)
        truth, taught = labelled(rng, [grid_boxes(rng, 12, side=3)]), []
        for boxes, labels in (truth, shuffled(rng, truth)):
            gt_inds, _, classes = assigner.assign(priors, boxes[0], labels[0])
            taught.append((gt_inds.clamp(max=1), classes, boxes[0, gt_inds[gt_inds > 0] - 1]))
        assert all(map(torch.equal, *taught)), seed


def test_a_contested_prior_on_paper():
    overlaps = torch.tensor([[0.45, 0.1, 0.0, 0.42], [0.3, 0.2, 0.0, 0.0]])
    by_iou = MaxIoUAssigner().assign_wrt_overlaps(overlaps, torch.tensor([7, 9]))
    assert by_iou.gt_inds.tolist() == [1, 2, BACKGROUND, IGNORED]
    assert by_iou.labels.tolist() == [7, 9, -1, -1]
    assert by_iou.max_overlaps.tolist() == pytest.approx([0.45, 0.2, 0, 0.42])
    assert MaxIoUAssigner(conflicts="last_wins").assign_wrt_overlaps(overlaps).gt_inds.tolist() == [2, 0, 0, -1]


def test_only_last_wins_lets_a_box_that_overlaps_nothing_claim_everything():
    overlaps = torch.tensor([[0.9, 0.0], [0.0, 0.0]])
    assert MaxIoUAssigner().assign_wrt_overlaps(overlaps).gt_inds.tolist() == [1, 0]
    assert MaxIoUAssigner(conflicts="last_wins").assign_wrt_overlaps(overlaps).gt_inds.tolist() == [2, 2]


def test_a_matrix_breaks_ties_by_row_and_is_left_unchanged():
    overlaps = torch.full((2, 3), 0.3)
    assert MaxIoUAssigner(gt_max_assign_all=False).assign_wrt_overlaps(overlaps).gt_inds.tolist() == [1, 2, 0]
    assert MaxIoUAssigner().assign_wrt_overlaps(overlaps).gt_inds.tolist() == [1, 2, 1]
    assert (overlaps == 0.3).all()


def test_a_pile_of_equal_boxes_gets_one_prior_each():
    priors = scattered_boxes(np.random.default_rng(0), 1000, 50, 50, sizes=(40, 90))
    boxes = torch.tensor([[10.0, 10, 40, 40]]).repeat(100, 1)
    gt_inds = MaxIoUAssigner(pos_iou_thr=1).assign(priors, boxes).gt_inds
    best_first = pairwise_iou(boxes[:1], priors)[0].argsort(descending=True, stable=True)
    assert gt_inds[best_first[:100]].tolist() == list(range(1, 101))


@pytest.mark.parametrize("conflicts", RULES)
def test_the_matrix_is_never_held_whole(conflicts, monkeypatch):
    sizes = []

    def measured(a, b):
        sizes.append((overlaps := broadcast_iou(a, b)).numel())
        return overlaps

    monkeypatch.setattr(max_iou, "broadcast_iou", measured)
    boxes, priors = torch.ones(50, 4).cumsum(1), torch.ones(20_000, 4).cumsum(1)  # every pair ties
    assert (MaxIoUAssigner(conflicts=conflicts).assign(priors, boxes).gt_inds > BACKGROUND).all()
    assert max(sizes) <= 50 * 20_000 / 4


@pytest.mark.parametrize("nothing", [torch.empty(0), torch.empty(0, 4)])
def test_with_no_boxes_everything_is_background(nothing):
    result = MaxIoUAssigner(neg_iou_thr=(0.1, 0.4), ignore_iof_thr=0.5).assign(torch.rand(2, 4), nothing, None, nothing)
    assert [part.tolist() for part in result] == [[0, 0], [0, 0], [-1, -1]]


def test_settings_from_yaml():
    overlaps = torch.tensor([[0.0, 0.2, 0.9]])
    for threshold, wanted in ((1, [0, 0, 0]), ([0.1, 0.4], [-1, 0, -1])):
        assert MaxIoUAssigner(1, threshold, 1).assign_wrt_overlaps(overlaps).gt_inds.tolist() == wanted
    with pytest.raises(ValueError, match="last_wins"):
        MaxIoUAssigner(conflicts="last")


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_boxes_of_any_type(dtype):
    priors = torch.tensor([[0, 0, 512, 512], [0, 0, 512, 128]], dtype=dtype)  # their areas overflow fp16
    assert MaxIoUAssigner().assign(priors, priors[:1]).max_overlaps.tolist() == [1, 0.25]


@pytest.mark.parametrize("scale_x_y", [1.0, 2.0])
def test_as_the_source_of_positives(scale_x_y):
    rng, scales = np.random.default_rng(0), yolov3_scales(scale_x_y)
    truth = labelled(rng, [scattered_boxes(rng, count, 96, 128) for count in (40, 0, 3)])
    positives = MaxIoUAssigner().positives(truth, scales, 96, 128)
    assert positives.lost(truth) == 0
    centres = Priors.of(scales, 96, 128).take(positives.prior).encode(truth.boxes[positives.image, positives.box])
    assert ((centres[:, :2] >= 0) & (centres[:, :2] <= 1)).all()
    other = shuffled(rng, truth)
    assert answers(MaxIoUAssigner().positives(other, scales, 96, 128), other) == answers(positives, truth)
    nothing = PaddedBoxes(truth.boxes[:, :0], truth.labels[:, :0])
    assert len(MaxIoUAssigner().positives(nothing, scales, 96, 128).prior) == 0
