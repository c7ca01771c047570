"""YOLOv3's loss: box, objectness and class terms, in fp32, with no loop over images or boxes and no host sync."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from detector.assign.ignore import ignore_mask
from detector.assign.positives import Positives
from detector.boxes.iou import area, matched_ciou, matched_diou, matched_giou, matched_iou
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from detector.model.spec import BOX_VALUES

IOU_FAMILY = {"ciou": matched_ciou, "diou": matched_diou, "giou": matched_giou, "iou": matched_iou}

NonNegative = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True)
class LossConfig:
    """The `loss.*` keys; conf/loss/default.yaml explains them. The defaults here are the plain sum of the terms."""

    box: Literal["ciou", "diou", "giou", "iou", "mse"] = "ciou"
    box_weight: NonNegative = 1.0
    objectness_weight: NonNegative = 1.0
    class_weight: NonNegative = 1.0
    objectness_target: Literal["iou", "one"] = "iou"
    ignore_iou: Annotated[float, Meta(gt=0, le=1)] | None = 0.7
    label_smoothing: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    focal_gamma: NonNegative = 0.0


class Targets(NamedTuple):
    truth: PaddedBoxes
    regions: Tensor  # [B, R, 4] difficult and crowd objects, padded like `truth`
    positives: Positives


class LossTerms(NamedTuple):
    """Weighted sums over the batch. The caller divides them by the number of positives on all devices."""

    box: Tensor
    objectness: Tensor
    classes: Tensor


class YoloLoss(nn.Module):
    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, logits: Tensor, priors: Priors, targets: Targets, pixels: int) -> LossTerms:
        """
        Args:
            logits: [B, P, 5 + classes] from the network.
            pixels: the input's height times its width.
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
            wanted.index_put_((image, prior), quality if self.config.objectness_target == "iou" else one)
            counted.index_put_((image, prior), one)
        objectness = self._cross_entropy(logits[..., 4].float(), wanted) * counted

        class_logits, smoothing = chosen[:, BOX_VALUES:], self.config.label_smoothing
        # Smoothing spreads its share evenly over the classes, so the targets still sum to 1.
        classes = torch.full_like(class_logits, smoothing / class_logits.shape[1])
        classes.scatter_add_(1, targets.truth.labels[image, box, None], one[:, None] - smoothing)
        return LossTerms(
            self.config.box_weight * box_loss.sum(),
            self.config.objectness_weight * objectness.sum(),
            self.config.class_weight * self._cross_entropy(class_logits, classes).sum(),
        )

    def ignored(self, logits: Tensor, priors: Priors, targets: Targets) -> Tensor:
        """[B, P] bool: predictions that, unless they are positives, are left out of the objectness term."""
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


def _original_box_loss(offsets: Tensor, wanted: Tensor) -> Tensor:
    """[N] the terms whose gradient is Darknet's `output - target`: cross-entropy on the centre, squares on the size."""
    centre = F.binary_cross_entropy_with_logits(offsets[:, :2], wanted[:, :2].clamp(0, 1), reduction="none")
    return (centre + (offsets[:, 2:] - wanted[:, 2:]).square() / 2).sum(dim=1)
