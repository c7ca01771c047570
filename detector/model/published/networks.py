"""The layers, anchors and classes of Darknet's published COCO models, in the order of their weights files."""

from collections.abc import Sequence

from detector.boxes.anchors import Scale
from detector.model.architectures import LayerList, ModelConfig
from detector.model.layers import Conv, MaxPool, Route, Shortcut, Upsample
from detector.model.spec import ModelSpec

# COCO's classes, as Darknet spells them.
CLASS_LIST = """
person, bicycle, car, motorbike, aeroplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
broccoli, carrot, hot dog, pizza, donut, cake, chair, sofa, pottedplant, bed, diningtable, toilet, tvmonitor,
laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase,
scissors, teddy bear, hair drier, toothbrush
"""
CLASSES = tuple(name.strip() for name in CLASS_LIST.split(","))

YOLOV3_ANCHORS = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))
YOLOV4_ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
# Both tiny models were trained with (81, 82) at both scales. Darknet's yolov3-tiny.cfg was later changed to start at
# (10, 14), but its weights were not trained again, and they score far lower with that cfg.
TINY_COARSE_ANCHORS = ((81, 82), (135, 169), (344, 319))
TINY_FINE_ANCHORS = ((23, 27), (37, 58), (81, 82))


def yolov3() -> ModelSpec:
    """Darknet-53 with a feature pyramid (Redmon and Farhadi, "YOLOv3")."""
    builder = LayerList(len(CLASSES))
    scales = [Scale(32, YOLOV3_ANCHORS[6:]), Scale(16, YOLOV3_ANCHORS[3:6]), Scale(8, YOLOV3_ANCHORS[:3])]
    builder.neck(builder.darknet53("leaky"), scales, ModelConfig("darknet53", 416))
    return _spec(builder, 416)


def yolov3_tiny() -> ModelSpec:
    """Thirteen convolutions, with outputs at two scales."""
    builder = LayerList(len(CLASSES))
    builder.tiny([Scale(32, TINY_COARSE_ANCHORS), Scale(16, TINY_FINE_ANCHORS)])
    return _spec(builder, 416)


def yolov4() -> ModelSpec:
    """CSPDarknet-53, spatial pyramid pooling and a path aggregation neck (Bochkovskiy, Wang and Liao, "YOLOv4")."""
    builder = LayerList(len(CLASSES))
    builder.add(_mish(32, 3))
    stages = [_csp_stage(builder, 64, blocks=1, branch=64)]
    for filters, blocks in ((128, 2), (256, 8), (512, 8), (1024, 4)):
        stages.append(_csp_stage(builder, filters, blocks, branch=filters // 2))

    builder.spatial_pyramid(builder.add(*_alternating(512, 3)), 512)
    coarse = builder.add(Conv(1024, 3), Conv(512, 1))
    middle = _join_finer(builder, stages[-2], 256)
    fine = _join_finer(builder, stages[-3], 128)

    builder.head(256, Scale(8, YOLOV4_ANCHORS[:3], 1.2))
    middle = _join_coarser(builder, fine, middle, 256)
    builder.head(512, Scale(16, YOLOV4_ANCHORS[3:6], 1.1))
    _join_coarser(builder, middle, coarse, 512)
    builder.head(1024, Scale(32, YOLOV4_ANCHORS[6:], 1.05))
    return _spec(builder, 608)


def yolov4_tiny() -> ModelSpec:
    """Three cross-stage blocks under YOLOv3-tiny's neck (Wang, Bochkovskiy and Liao, "Scaled-YOLOv4")."""
    builder = LayerList(len(CLASSES))
    builder.add(Conv(32, 3, stride=2), Conv(64, 3, stride=2))
    for filters in (64, 128, 256):
        whole = builder.add(Conv(filters, 3))
        first = builder.add(Route((whole,), groups=2, group=1), Conv(filters // 2, 3))
        second = builder.add(Conv(filters // 2, 3))
        feature = builder.add(Route((second, first)), Conv(filters, 1))
        builder.add(Route((whole, feature)), MaxPool(2, 2))
    trunk = builder.add(Conv(512, 3), Conv(256, 1))
    builder.head(512, Scale(32, TINY_COARSE_ANCHORS, 1.05))
    builder.merge(trunk, 128, feature)
    builder.head(256, Scale(16, TINY_FINE_ANCHORS, 1.05))
    return _spec(builder, 416)


SPECS = {"yolov3": yolov3, "yolov3-tiny": yolov3_tiny, "yolov4": yolov4, "yolov4-tiny": yolov4_tiny}


def _spec(builder: LayerList, size: int) -> ModelSpec:
    return ModelSpec(CLASSES, tuple(builder.layers), size, letterbox=False, centred=True)


def _mish(filters: int, size: int, stride: int = 1) -> Conv:
    return Conv(filters, size, stride, activation="mish")


def _alternating(width: int, count: int) -> Sequence[Conv]:
    return [Conv(2 * width, 3) if n % 2 else Conv(width, 1) for n in range(count)]


def _csp_stage(builder: LayerList, filters: int, blocks: int, branch: int) -> int:
    """Halve the map, and run residual blocks on one of two branches of `branch` channels. Return the last index."""
    start = builder.add(_mish(filters, 3, stride=2))
    bypass = builder.add(_mish(branch, 1))
    last = builder.add(Route((start,)), _mish(branch, 1))
    for _ in range(blocks):
        last = builder.add(_mish(filters // 2, 1), _mish(branch, 3), Shortcut(last))
    last = builder.add(_mish(branch, 1))
    return builder.add(Route((last, bypass)), _mish(filters, 1))


def _join_finer(builder: LayerList, feature: int, width: int) -> int:
    """Upsample the last layer and join it to the backbone's layer `feature`. Return the last index."""
    upsampled = builder.add(Conv(width, 1), Upsample())
    lateral = builder.add(Route((feature,)), Conv(width, 1))
    return builder.add(Route((lateral, upsampled)), *_alternating(width, 5))


def _join_coarser(builder: LayerList, finer: int, coarser: int, width: int) -> int:
    """Downsample the layer `finer` and join it to the layer `coarser`. Return the last index."""
    downsampled = builder.add(Route((finer,)), Conv(width, 3, stride=2))
    return builder.add(Route((downsampled, coarser)), *_alternating(width, 5))
