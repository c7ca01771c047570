"""YOLOv3's loss: its box, objectness and class terms. It runs in fp32, with no loop over images and no host sync."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from detector.assign.ignore import ignore_mask
from detector.assign.positives import Positives
from detector.boxes.iou import area, matched_ciou, matched_diou, matched_giou, matched_iou
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from detector.model.layers import Layer, output_convolutions
from detector.model.spec import BOX_VALUES
from detector.settings import checked, preset

IOU_FAMILY = {"ciou": matched_ciou, "diou": matched_diou, "giou": matched_giou, "iou": matched_iou}

NonNegative = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True)
class LossConfig:
    """The `loss.*` keys; conf/loss/default.yaml explains them, and has their defaults."""

    box: Literal["ciou", "diou", "giou", "iou", "mse"]
    box_weight: NonNegative
    objectness_weight: NonNegative
    class_weight: NonNegative
    objectness_target: Literal["iou", "one"]
    ignore_iou: Annotated[float, Meta(gt=0, le=1)] | None
    label_smoothing: Annotated[float, Meta(ge=0, lt=1)]
    focal_gamma: NonNegative
    aligned: bool


class Targets(NamedTuple):
    """What the loss compares a batch's predictions with. Boxes are xyxy, in pixels of the network's input."""

    truth: PaddedBoxes  # the objects to find
    regions: Tensor  # [B, R, 4] difficult and crowd objects, padded like `truth`; they are not background
    positives: Positives  # which prior predicts which object
    weights: Tensor | None = None  # [N] in a CUDA graph, whose positives are padded: 1, or 0 for a padding copy


class LossTerms(NamedTuple):
    """Weighted sums over the batch. Training divides them by the number of positives on all devices."""

    box: Tensor
    objectness: Tensor
    classes: Tensor


def named_terms(result: LossTerms | Mapping[str, Tensor] | Tensor) -> Mapping[str, Tensor]:
    """Return what a loss module returned as terms under the names that they are logged with."""
    if isinstance(result, LossTerms):
        return {"box": result.box, "objectness": result.objectness, "class": result.classes}
    return result if isinstance(result, Mapping) else {"loss": result}


def with_defaults(settings: Mapping[str, Any], layers: Sequence[Layer] = ()) -> dict[str, Any]:
    """Return `loss.*` keys, in which those that are left to a rule suit a network of these layers."""
    outputs = output_convolutions(layers).values()
    defaults: dict[str, Any] = {"box_weight": 5.0, "class_weight": 1.0, "aligned": False}
    if "boxes" in outputs:
        # Where a probe learns the classes, the neck is best spent on boxes.
        defaults = {"box_weight": 10.0, "class_weight": 0.25 if "probe" in outputs else 2.0, "aligned": True}
    return dict(settings) | {key: value for key, value in defaults.items() if settings.get(key) is None}


class YoloLoss(nn.Module):
    """YOLOv3's loss.

    Args:
        settings: Any `loss.*` keys, such as `box="giou"`. The others have their values from conf/loss/default.yaml.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        defaults = {key: value for key, value in preset("loss").items() if key != "_target_"}
        self.config = checked(LossConfig, with_defaults(defaults | settings), "loss")

    def forward(self, logits: Tensor, priors: Priors, targets: Targets, pixels: int) -> LossTerms:
        """Return the terms for one batch.

        Args:
            logits: [B, P, 5 + classes], the network's output for each of the P priors.
            priors: The anchor and grid cell of each prior, which turn its logits into a box.
            targets: The labels of the B images.
            pixels: The input's height times its width.
        """
        image, prior, box = targets.positives
        chosen, chosen_priors = logits[image, prior].float(), priors.take(prior)
        predicted, true = chosen_priors.decode(chosen[:, :4]), targets.truth.boxes[image, box]
        if self.config.box == "mse":
            box_loss = _original_box_loss(chosen[:, :4], chosen_priors.encode(true)) * (2 - area(true) / pixels)
        else:
            box_loss = 1 - IOU_FAMILY[self.config.box](predicted, true)

        with torch.no_grad():
            wanted = torch.zeros_like(logits[..., 4], dtype=torch.float32)
            counted = (~self.ignored(logits, priors, targets)).float()
            quality = matched_iou(predicted, true)
            one = torch.ones_like(quality)
            target, weights = quality if self.config.objectness_target == "iou" else one, targets.weights
            if self.config.aligned:
                target, weights = _aligned(quality, chosen[:, 4].sigmoid(), target, targets)
            wanted.index_put_((image, prior), target)
            counted.index_put_((image, prior), one)
        objectness = self._cross_entropy(logits[..., 4].float(), wanted) * counted

        class_logits, smoothing = chosen[:, BOX_VALUES:], self.config.label_smoothing
        # Smoothing spreads its probability evenly over the classes, so the targets still sum to 1.
        classes = torch.full_like(class_logits, smoothing / class_logits.shape[1])
        classes.scatter_add_(1, targets.truth.labels[image, box, None], one[:, None] - smoothing)
        class_loss = self._cross_entropy(class_logits, classes)
        if weights is not None:
            box_loss, class_loss = box_loss * weights, class_loss * weights[:, None]
        return LossTerms(
            self.config.box_weight * box_loss.sum(),
            self.config.objectness_weight * objectness.sum(),
            self.config.class_weight * class_loss.sum(),
        )

    def ignored(self, logits: Tensor, priors: Priors, targets: Targets) -> Tensor:
        """Return [B, P] bool: the predictions that the objectness term leaves out, unless they are positives."""
        predicted = priors.decode(logits[..., :4])
        if self.config.ignore_iou is None:  # difficult and crowd objects are still not background
            return ignore_mask(predicted, targets.truth.boxes[:, :0], targets.regions, 0.5)
        return ignore_mask(predicted, targets.truth.boxes, targets.regions, self.config.ignore_iou)

    def _cross_entropy(self, logits: Tensor, wanted: Tensor) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        if self.config.focal_gamma:
            # Lin et al.'s focal loss, in the form that also takes soft targets (Li et al., "Generalized Focal Loss").
            loss = loss * (logits.sigmoid() - wanted).abs().clamp(min=1e-6).pow(self.config.focal_gamma)
        return loss


def _aligned(ious: Tensor, objectness: Tensor, target: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Let the predictions choose among each box's positives, as in Feng et al.'s task-aligned learning (TOOD).

    A positive's merit is its IoU cubed times the fourth root of its objectness, relative to the best of its box.

    Args:
        ious, objectness: [N] of each positive's prediction.
        target: [N] the objectness targets without alignment.
        targets: The batch's labels.

    Returns:
        [N] objectness targets: the merit times the highest target of the box. And [N] weights for the box and class
        terms, in proportion to the merit. Those of one box add up to its number of positives.
    """
    image, _, box = targets.positives
    owners = image * targets.truth.labels.shape[1] + box
    is_real = torch.ones_like(ious) if targets.weights is None else targets.weights

    def of_each_box(values: Tensor, reduction: str) -> Tensor:
        return values.new_zeros(targets.truth.labels.numel()).scatter_reduce_(0, owners, values, reduction)[owners]

    merits = ious.pow(3) * objectness.pow(0.25) + 1e-9
    merits = merits / of_each_box(merits, "amax")
    weights = is_real * merits * of_each_box(is_real, "sum") / of_each_box(is_real * merits, "sum")
    return merits * of_each_box(target, "amax"), weights


def _original_box_loss(offsets: Tensor, wanted: Tensor) -> Tensor:
    """Return the paper's [N] box losses: cross-entropy on the centre, and squared error on the size.

    Their gradient is Darknet's `output - target`.
    """
    centre = F.binary_cross_entropy_with_logits(offsets[:, :2], wanted[:, :2].clamp(0, 1), reduction="none")
    return (centre + (offsets[:, 2:] - wanted[:, 2:]).square() / 2).sum(dim=1)
