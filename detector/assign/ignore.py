"""YOLOv3's ignore mask."""

from torch import Tensor

from detector.assign.overlaps import best_iou_from, best_overlap, inside, is_background


def ignore_mask(predicted: Tensor, boxes: Tensor, regions: Tensor, threshold: float) -> Tensor:
    """Mark the predictions that overlap an object too well to be trained as background.

    This is step 2 of `MaxIoUAssigner`, applied to decoded predictions instead of priors.

    Args:
        predicted: [B, P, 4] xyxy pixels, from all output layers.
        boxes: [B, G, 4] every ground-truth box of each image, whichever layer it is assigned to.
        regions: [B, R, 4] difficult and crowd objects. Any part of a crowd may be an object, so the overlap with a
            region is the fraction of the prediction that lies inside it.
        threshold: The least overlap that marks a prediction.

    Returns:
        [B, P] bool.
    """
    best = best_iou_from(boxes, predicted, threshold).maximum(best_overlap(regions, predicted, inside))
    return ~is_background(best, threshold)
