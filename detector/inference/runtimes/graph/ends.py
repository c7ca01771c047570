"""The two ends of the ONNX graph: normalising the pixels, and decoding boxes and scores.

Every node here means the same in opsets 17 and 18, since the body may be in either.
"""

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper

from detector.boxes.anchors import Scale
from detector.boxes.priors import MAX_LOG_SIZE, Priors
from detector.inference.runtimes.base import INPUT, OUTPUTS
from detector.inference.runtimes.graph.builder import Builder
from detector.model.spec import BOX_VALUES, ModelSpec, height_and_width

PRIOR_COLUMNS = [2, 2, 1]  # the widths of the centres, anchors and spans of `Priors`


def whole_graph(body: ModelProto, spec: ModelSpec, pixels_as_floats: bool = False) -> ModelProto:
    """Extend `body` in place, so that it maps `images` to `boxes` and `scores`, and return it.

    Args:
        body: from `body_graph`, perhaps converted to fp16 or int8 inside.
        spec: that of the body's network.
        pixels_as_floats: `images` is float32 [B, 3, H, W] in place of uint8 [B, H, W, 3]. Both hold RGB in 0 to 255.
    """
    graph = body.graph
    before, after = Builder("normalise"), Builder("decode")
    _normalise(before, spec, graph.input[0].name, pixels_as_floats)
    _decode(after, spec, [output.name for output in graph.output])
    layers = list(graph.node)
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    before.add_to(graph)
    graph.node.extend(layers)
    after.add_to(graph)

    height, width = height_and_width(spec.size)
    priors = sum(len(scale.anchors) * (height // scale.stride) * (width // scale.stride) for scale in spec.scales)
    fixed, free = (1, height, width, priors), ("batch", "height", "width", "priors")
    batch, rows, columns, count = fixed if spec.fixed else free
    if pixels_as_floats:
        graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [batch, 3, rows, columns]))
    else:
        graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [batch, rows, columns, 3]))
    for name, values in zip(OUTPUTS, (4, len(spec.classes)), strict=True):
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, count, values]))
    return body


def _normalise(graph: Builder, spec: ModelSpec, output: str, pixels_as_floats: bool) -> None:
    x = INPUT
    if not pixels_as_floats:
        # TensorRT accepts a uint8 input only if a Cast is all that reads it.
        x = graph.node("Transpose", graph.node("Cast", x, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    mean, std = 255 * np.reshape([spec.mean, spec.std], (2, 1, 3, 1, 1))
    if mean.any():
        x = graph.node("Sub", x, graph.floats(mean))
    graph.node("Mul", x, graph.floats(1 / std), output=output)


def _decode(graph: Builder, spec: ModelSpec, maps: list[str]) -> None:
    """Do what the end of `Network.forward` and `Priors.decode` do, and multiply objectness into the class scores."""
    row_shape = graph.integers(1 if spec.fixed else 0, -1, BOX_VALUES + len(spec.classes))  # 0 keeps the batch size
    rows = [graph.node("Reshape", graph.node("Transpose", x, perm=[0, 2, 3, 1]), row_shape) for x in maps]
    logits = graph.node("Concat", *rows, axis=1)
    xy, wh, objectness, classes = graph.split(logits, [2, 2, 1, len(spec.classes)], axis=2)

    centres, anchors, spans = _fixed_priors(graph, spec) if spec.fixed else _free_priors(graph, spec, maps)
    shifts = graph.node("Sub", graph.node("Sigmoid", xy), graph.floats(0.5))
    middles = graph.node("Add", graph.node("Mul", shifts, spans), centres)
    if spec.new_coords:
        roots = graph.node("Mul", graph.node("Sigmoid", wh), graph.floats(2))
        ratios = graph.node("Mul", roots, roots)
    else:
        ratios = graph.node("Exp", graph.node("Clip", wh, graph.floats(-MAX_LOG_SIZE), graph.floats(MAX_LOG_SIZE)))
    halves = graph.node("Mul", graph.node("Mul", ratios, anchors), graph.floats(0.5))

    boxes, scores = OUTPUTS
    graph.node("Concat", graph.node("Sub", middles, halves), graph.node("Add", middles, halves), axis=2, output=boxes)
    graph.node("Mul", graph.node("Sigmoid", classes), graph.node("Sigmoid", objectness), output=scores)


def _fixed_priors(graph: Builder, spec: ModelSpec) -> list[str]:
    """Return the names of the [1, P, 2] centres and anchors and the [1, P, 1] spans, as constants."""
    priors = Priors.of(spec.scales, *height_and_width(spec.size), torch.device("cpu"))
    return [graph.floats(part[None].numpy()) for part in priors]


def _free_priors(graph: Builder, spec: ModelSpec, maps: list[str]) -> list[str]:
    """Return the same as `_fixed_priors`, computed in the graph from the shapes of the maps."""
    tables = [_prior_table(graph, scale, x) for scale, x in zip(spec.scales, maps, strict=True)]
    return graph.split(graph.node("Concat", *tables, axis=1), PRIOR_COLUMNS, axis=2)


def _prior_table(graph: Builder, scale: Scale, output_map: str) -> str:
    """Return one scale's [1, P, 5] priors: those of its first cell, moved along every row and column."""
    table = graph.floats(torch.cat(Priors.of([scale], scale.stride, scale.stride, torch.device("cpu")), dim=1).numpy())
    _, rows, columns = graph.split(graph.node("Shape", output_map), [2, 1, 1], axis=0)
    moves = ((columns, (-1, 1, 1), [scale.stride, 0, 0, 0, 0]), (rows, (-1, 1, 1, 1), [0, scale.stride, 0, 0, 0]))
    for cells, axis_shape, step in moves:
        limit = graph.node("Cast", graph.node("Squeeze", cells, graph.integers(0)), to=TensorProto.FLOAT)
        indices = graph.node("Range", graph.floats(0), limit, graph.floats(1))
        offsets = graph.node("Mul", graph.node("Reshape", indices, graph.integers(*axis_shape)), graph.floats(step))
        table = graph.node("Add", table, offsets)
    return graph.node("Reshape", table, graph.integers(1, -1, sum(PRIOR_COLUMNS)))
