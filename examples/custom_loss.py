"""A loss of your own. From this folder:

detector train data.root=my_photos loss._target_=custom_loss.WithCentreTerm +loss.centre_weight=2
"""

from torch.nn import functional as F

from detector.boxes.iou import centre_and_size
from detector.loss import YoloLoss, named_terms


class WithCentreTerm(YoloLoss):
    """The built-in loss, plus a term for the distance between each predicted centre and its box's centre."""

    def __init__(self, centre_weight=1.0, **settings):
        super().__init__(**settings)  # the other `loss.*` keys
        self.centre_weight = centre_weight

    def forward(self, logits, priors, targets, pixels):
        # Prior `prior[n]` of image `image[n]` is to predict that image's box number `box[n]`.
        image, prior, box = targets.positives
        predicted, _ = centre_and_size(priors.take(prior).decode(logits[image, prior, :4]))
        true, sizes = centre_and_size(targets.truth.boxes[image, box])
        # Return sums. Training divides them by the number of positives, and logs each under its name.
        centre = F.smooth_l1_loss(predicted / sizes, true / sizes, reduction="sum")
        return {**named_terms(super().forward(logits, priors, targets, pixels)), "centre": self.centre_weight * centre}
