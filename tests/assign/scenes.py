"""Random boxes, and an IoU that is plain arithmetic."""

import torch

from detector.boxes.anchors import Scale
from detector.boxes.padded import PaddedBoxes

ANCHORS = {
    32: ((116, 90), (156, 198), (373, 326)),
    16: ((30, 61), (62, 45), (59, 119)),
    8: ((10, 13), (16, 30), (33, 23)),
}


def yolov3_scales(scale_x_y=2.0):
    return [Scale(stride, anchors, scale_x_y) for stride, anchors in ANCHORS.items()]


def grid_boxes(rng, count, side=8, longest=5, step=4):
    """[count, 4] on a coarse grid, where exact ties, repeats and boxes of no area are common."""
    corners = rng.integers(0, side, (count, 2))
    sizes = rng.integers(1, longest + 1, (count, 2)) * (rng.random((count, 2)) > 0.03)
    return torch.cat([torch.tensor(corners), torch.tensor(corners + sizes)], dim=1).float() * step + step


def scattered_boxes(rng, count, height, width, sizes=(4, 100)):
    centres = torch.tensor(rng.random((count, 2)) * (width, height))
    halves = torch.tensor(rng.uniform(*sizes, (count, 2))) / 2
    return torch.cat([centres - halves, centres + halves], dim=1).float()


def labelled(rng, images, classes=3):
    return PaddedBoxes.of(images, [torch.tensor(rng.integers(0, classes, len(boxes))) for boxes in images])


def size(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def shared(a, b):
    return max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)


def iou(a, b):
    return shared(a, b) and shared(a, b) / (size(a) + size(b) - shared(a, b))


def share_inside(a, b):
    return shared(a, b) and shared(a, b) / size(a)


def answers(positives, truth):
    """What each prior is taught, which does not depend on where in the list a box stands."""
    image, prior, box = positives
    taught = zip(truth.boxes[image, box].tolist(), truth.labels[image, box].tolist(), strict=True)
    return dict(zip(zip(image.tolist(), prior.tolist(), strict=True), taught, strict=True))


def shuffled(rng, truth):
    return truth.take(torch.stack([torch.tensor(rng.permutation(len(labels))) for labels in truth.labels]))
