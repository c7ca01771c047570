import math
from math import log

import numpy as np
import pytest
import torch
from torchvision import ops

from detector.acceleration.padding import Padder
from detector.assign.encoder import LabelEncoder
from detector.assign.max_iou import MaxIoUAssigner
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from detector.loss import Targets, YoloLoss
from tests.assign.scenes import iou, labelled, scattered_boxes, share_inside

HEIGHT, WIDTH, CLASSES = 32, 64, 3
SCALES = [Scale(32, ((30, 20), (20, 30)), 2.0), Scale(16, ((16, 16), (8, 12)), 2.0)]
PRIORS = Priors.of(SCALES, HEIGHT, WIDTH)
COARSE = 4  # priors of the first scale
BOX_LOSSES = ["ciou", "diou", "giou", "iou", "mse"]
OUTSIDE = {
    "ciou": ops.complete_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "giou": ops.generalized_box_iou_loss,
    "iou": lambda a, b: 1 - ops.box_iou(a[None], b[None])[0, 0],
}


def plain_sum(**changes):
    """The settings of a loss whose terms are not weighted."""
    return YoloLoss(**{"box_weight": 1.0, "objectness_weight": 1.0} | changes).config


def targets_for(images, regions=None, assigner=None):
    def padded(lists):
        return labelled(np.random.default_rng(0), [torch.as_tensor(boxes).float().view(-1, 4) for boxes in lists])

    truth = padded(images)
    positives = (assigner or LabelEncoder()).positives(truth, SCALES, HEIGHT, WIDTH)
    return Targets(truth, padded(regions or [[]] * len(images)).boxes, positives)


def random_case(seed, most=4, assigner=None):
    rng = np.random.default_rng(seed)
    images, regions = (
        [scattered_boxes(rng, n, HEIGHT, WIDTH, (8, 32)) for n in ns] for ns in ((most, 0, 2), (0, 1, 1))
    )
    logits = torch.tensor(rng.normal(0, 0.5, (3, len(PRIORS.centres), 5 + CLASSES))).float()
    return logits, targets_for(images, regions, assigner or LabelEncoder(0.5))


def terms_and_gradient(config, logits, targets, loss=None):
    logits = logits.clone().requires_grad_()
    loss = YoloLoss(**vars(config)) if loss is None else loss
    terms = torch.stack([*loss(logits, PRIORS, targets, HEIGHT * WIDTH)])
    return terms.detach(), torch.autograd.grad(terms.sum(), logits)[0]


def slowly(config, logits, targets):
    """The three terms, one prediction at a time."""

    def cross_entropy(logit, wanted, gamma=config.focal_gamma):
        p = logit.sigmoid()
        return -(wanted * p.log() + (1 - wanted) * (1 - p).log()) * (p - wanted).abs() ** gamma

    owners = {(image, prior): box for image, prior, box in torch.stack(targets.positives, dim=1).tolist()}
    box_term = objectness = classes = 0
    for image, prior in np.ndindex(logits.shape[:2]):
        raw, (cell, anchor, span) = logits[image, prior], (part[prior] for part in PRIORS)
        centre, sides = cell + (raw[:2].sigmoid() - 0.5) * span, anchor * raw[2:4].exp()
        guess = torch.cat([centre - sides / 2, centre + sides / 2])
        if (image, prior) not in owners:
            near = [iou(guess.tolist(), box) for box in targets.truth.boxes[image].tolist() if config.ignore_iou]
            near += [share_inside(guess.tolist(), region) for region in targets.regions[image].tolist()]
            if max(near) < (config.ignore_iou or 0.5):
                objectness += cross_entropy(raw[4], 0)
            continue
        true, label = (part[image, owners[image, prior]] for part in targets.truth)
        if config.box == "mse":
            true_sides, offsets = true[2:] - true[:2], ((true[:2] + true[2:]) / 2 - cell) / span + 0.5
            error = cross_entropy(raw[:2], offsets, gamma=0) + (raw[2:4] - (true_sides / anchor).log()) ** 2 / 2
            box_term += error.sum() * (2 - true_sides.prod() / (HEIGHT * WIDTH))
        else:
            box_term += OUTSIDE[config.box](guess, true)
        quality = iou(guess.tolist(), true.tolist()) if config.objectness_target == "iou" else 1
        objectness += cross_entropy(raw[4], quality)
        for n in range(CLASSES):
            wanted = (n == label) * (1 - config.label_smoothing) + config.label_smoothing / CLASSES
            classes += cross_entropy(raw[5 + n], wanted)
    return config.box_weight * box_term, config.objectness_weight * objectness, config.class_weight * classes


@pytest.mark.parametrize("assigner", [None, MaxIoUAssigner()], ids=["encoder", "max_iou"])
@pytest.mark.parametrize(
    "options",
    [
        *({"box": box} for box in BOX_LOSSES),
        {"objectness_target": "one", "label_smoothing": 0.1},
        {"focal_gamma": 1.5, "box_weight": 2, "objectness_weight": 3, "class_weight": 0.5},
        {"ignore_iou": None},
    ],
    ids=str,
)
def test_agrees_with_the_slow_version_in_value_and_gradient(options, assigner):
    config = plain_sum(**{"ignore_iou": 0.3} | options)
    for seed in range(2):
        logits, targets = random_case(seed, assigner=assigner)
        wanted = terms_and_gradient(config, logits, targets, lambda x, _, t, __: slowly(config, x, t))
        torch.testing.assert_close(terms_and_gradient(config, logits, targets), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("box", "wanted"),
    [
        ("iou", 2 / 3),
        ("giou", 2 / 3 + 128 / 1280),
        ("diou", 2 / 3 + 64 / 2624),
        ("ciou", 2 / 3 + 64 / 2624 + 0.041956**2 / (2 / 3 + 0.041956)),
        ("mse", (2 * log(2) + log(2) ** 2 / 2) * (2 - 512 / 3072)),
    ],
)
def test_a_whole_loss_on_paper(box, wanted):
    """Three cells in a row with one 32 x 32 anchor, and the box (8, 8, 40, 24) of class 0.

    The first cell is its positive and predicts (0, 0, 32, 32). They share 384 of 1152, an IoU of 1/3. Their hull is
    40 x 32, with an area of 1280 and a squared diagonal of 2624, and their centres are 8 apart. CIoU's aspect term is
    (2 / pi * (atan 2 - atan 1))^2 = 0.041956. The second cell predicts the box exactly and is ignored. The third is
    background.
    """
    scales = [Scale(32, ((32, 32),), 2.0)]
    truth = PaddedBoxes(torch.tensor([[[8.0, 8, 40, 24]]]), torch.tensor([[0]]))
    targets = Targets(truth, truth.boxes[:, :0], LabelEncoder().positives(truth, scales, 32, 96))
    logits = [[0, 0, 0, 0, log(3), log(4), 0], [-log(7), 0, 0, -log(2), 9, 9, 9], [0, 0, 0, 0, -log(3), 9, 9]]
    terms = YoloLoss(**vars(plain_sum(box=box)))(torch.tensor([logits]), Priors.of(scales, 32, 96), targets, 32 * 96)
    assert terms.box.item() == pytest.approx(wanted, abs=1e-5)
    assert terms.objectness.item() == pytest.approx(-log(3 / 4) / 3 - log(1 / 4) * 2 / 3 - log(3 / 4))
    assert terms.classes.item() == pytest.approx(-log(4 / 5) - log(1 / 2))


def aimed_at(box, prior, images):
    """Logits with which `prior` of every image predicts `box`."""
    logits = torch.zeros(images, len(PRIORS.centres), 5 + CLASSES)
    offsets = PRIORS.encode(torch.tensor(box).float())[prior]
    logits[:, prior, :4] = torch.cat([offsets[:2].logit(), offsets[2:]])
    return logits


@pytest.mark.parametrize("copies", [1, 40])  # a crowd takes another path
def test_a_box_excuses_predictions_in_its_own_image_only(copies):
    box, far = (4, 4, 20, 20), (54, 20, 62, 32)
    targets = targets_for([[box] + [far] * copies, [far]])
    _, gradient = terms_and_gradient(plain_sum(), aimed_at(box, 0, images=2), targets)
    assert gradient[:, 0, 4].tolist() == [0, 0.5]


@pytest.mark.parametrize(("box", "prior"), [((4, 4, 20, 20), 0), ((0, 2, 30, 22), COARSE)])
def test_a_box_excuses_predictions_on_the_layers_that_do_not_encode_it(box, prior):
    targets = targets_for([[box]])
    assert (targets.positives.prior.item() < COARSE) != (prior < COARSE)
    _, gradient = terms_and_gradient(plain_sum(), aimed_at(box, prior, images=1), targets)
    assert gradient[0, prior, 4] == 0


def test_a_difficult_object_is_neither_positive_nor_background():
    box = (4, 4, 20, 20)
    _, gradient = terms_and_gradient(plain_sum(), aimed_at(box, 0, images=2), targets_for([[], []], [[box], []]))
    assert gradient[:, 0, 4].tolist() == [0, 0.5]


def test_a_batch_is_the_sum_of_its_images():
    logits, targets = random_case(0)
    config, alone = plain_sum(ignore_iou=0.3), []
    for n in range(len(logits)):
        truth = PaddedBoxes(*(part[n : n + 1] for part in targets.truth))
        own = Targets(truth, targets.regions[n : n + 1], LabelEncoder(0.5).positives(truth, SCALES, HEIGHT, WIDTH))
        alone.append(terms_and_gradient(config, logits[n : n + 1], own)[0])
    torch.testing.assert_close(terms_and_gradient(config, logits, targets)[0], sum(alone))


@pytest.mark.parametrize("box", BOX_LOSSES)
@pytest.mark.parametrize(
    "boxes",
    [[], [(9, 9, 9, 9), (3, 3, 3, 20), (3, 3, 20, 3)], [(60, 28, 68, 36), (-4, -4, 4, 4)]],
    ids=["no boxes", "no size", "centres on the edge"],
)
def test_stays_finite(box, boxes):
    signs = random_case(0)[0][:1].sign()
    for magnitude, gamma, dtype in ((0, 0, torch.float32), (1e4, 0, torch.bfloat16), (1e4, 0.5, torch.float32)):
        config = plain_sum(box=box, focal_gamma=gamma)
        terms, gradient = terms_and_gradient(config, (signs * magnitude).to(dtype), targets_for([boxes]))
        assert terms.dtype == torch.float32
        assert math.isfinite(terms.sum())
        assert gradient.isfinite().all()


@pytest.mark.parametrize(("box", "most"), [("ciou", 40), ("mse", 4)])
def test_compiles_to_one_graph(box, most):
    config, case = plain_sum(box=box, label_smoothing=0.1, focal_gamma=1.0), random_case(0, most)
    compiled = torch.compile(YoloLoss(**vars(config)), fullgraph=True, backend="eager")
    torch.testing.assert_close(terms_and_gradient(config, *case, compiled), terms_and_gradient(config, *case))


def test_aligned_positives_on_paper():
    """A box has two positives, with IoUs of 1 and 1/2 and objectness 1/16 and 1. Their merits are 1/2 and 1/8.

    So the objectness targets are 1 and 1/4, and the weights, which add up to 2, are 1.6 and 0.4.
    """
    priors = Priors.of([Scale(32, ((32, 32), (32, 16)), 2.0)], 32, 32)
    truth = PaddedBoxes(torch.tensor([[[0.0, 0, 32, 32]]]), torch.tensor([[0]]))
    positives = Positives(torch.tensor([0, 0]), torch.tensor([0, 1]), torch.tensor([0, 0]))
    logits = torch.tensor([[[0, 0, 0, 0, -log(15), 0], [0, 0, 0, 0, 20, log(3)]]])
    loss = YoloLoss(**vars(plain_sum(box="iou", aligned=True)))
    terms = loss(logits, priors, Targets(truth, truth.boxes[:, :0], positives), 32 * 32)
    assert terms.box.item() == pytest.approx(0.4 / 2, abs=1e-5)
    assert terms.objectness.item() == pytest.approx(log(16) + 20 * 3 / 4)
    assert terms.classes.item() == pytest.approx(1.6 * log(2) + 0.4 * log(4 / 3))


def test_padding_changes_no_aligned_loss():
    logits, targets = random_case(0, 4, LabelEncoder(0.2))
    plain, padded = (terms_and_gradient(plain_sum(aligned=True), logits, t) for t in (targets, Padder()(targets)))
    torch.testing.assert_close(padded, plain)


def test_an_aligned_batch_of_backgrounds_has_only_an_objectness_loss():
    logits = torch.zeros(1, len(PRIORS.centres), 5 + CLASSES)
    terms, _ = terms_and_gradient(plain_sum(aligned=True), logits, targets_for([[]]))
    assert terms.tolist() == pytest.approx([0, len(PRIORS.centres) * log(2), 0])
