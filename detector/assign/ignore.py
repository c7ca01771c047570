"""YOLOv3's ignore mask."""

from torch import Tensor

from detector.assign.overlaps import best_iou_from, best_overlap, inside, is_background


def ignore_mask(predicted: Tensor, boxes: Tensor, regions: Tensor, threshold: float) -> Tensor:
    """Mark the predictions that are too good to be taught as background: MaxIoU's step 2 on decoded boxes.

    Args:
        predicted: [B, P, 4] xyxy pixels, all output layers joined.
        boxes: [B, G, 4] every true box of each image, whichever layer encodes it.
        regions: [B, R, 4] difficult and crowd objects. Any part of a crowd may be an object, so what counts here is
            the share of the prediction that lies inside.

    Returns:
        [B, P] bool.
    """
    best = best_iou_from(boxes, predicted, threshold).maximum(best_overlap(regions, predicted, inside))
    return ~is_background(best, threshold)
