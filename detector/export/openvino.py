"""OpenVINO's .xml and .bin files, for the fastest prediction on a CPU."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.errors import optional_module
from detector.export.base import Format, Request
from detector.inference.runtimes.graph import body_graph, whole_graph
from detector.inference.runtimes.graph.transformer import transformer_nodes

if TYPE_CHECKING:
    from openvino import Model


def write(request: Request, path: Path) -> None:
    """Write the .xml file `path`, and the .bin file beside it."""
    from detector.inference.runtimes import ov

    spec, body = request.network.spec, body_graph(request.network)
    by_nncf = False
    if request.precision == "int8":
        from detector.export import onnx_int8

        # NNCF quantises every layer. That gives the fastest ResNet, but costs a MobileNet two points of AP.
        # A ViT's features also drift further, even with NNCF's settings for transformers, and it runs no faster.
        by_nncf = not (onnx_int8.has_depthwise(body) or transformer_nodes(body.graph))
        if not by_nncf:
            body = onnx_int8.in_int8(body, spec, request.images)
    model = ov.from_onnx(whole_graph(body, spec).SerializeToString(), spec, request.precision)
    if by_nncf:
        model = _quantised_by_nncf(model, request.images)
    ov.save(model, path, fp16=request.precision == "fp16")


def _quantised_by_nncf(model: Model, images: Sequence[np.ndarray]) -> Model:
    """Quantise weights and activations with NNCF. Each layer's range comes from the [H, W, 3] uint8 `images`."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF makes it look for CUDA
    with redirect_stdout(StringIO()):  # NNCF draws its own progress bars
        nncf = optional_module("nncf", "int8 for OpenVINO", "nncf")
        nncf.set_log_level(logging.ERROR)
        scope = getattr(nncf, "Scope", None) or nncf.IgnoredScope  # NNCF 3 renamed it
        return nncf.quantize(
            model,
            nncf.Dataset([image[None] for image in images]),
            preset=nncf.QuantizationPreset.MIXED,  # a leaky activation's range is far from symmetric
            subset_size=len(images),
            ignored_scope=scope(names=_heads_and_decoding(model), validate=False),
        )


def _heads_and_decoding(model: Model) -> list[str]:
    """Return the names of the last convolutions and all that follows them. 256 levels are too few for a box."""
    names, waiting = set(), list(model.get_results())
    while waiting:
        node = waiting.pop()
        if node.get_friendly_name() in names:
            continue
        names.add(node.get_friendly_name())
        if node.get_type_name() not in ("Convolution", "ShapeOf"):
            waiting += [value.get_node() for value in node.input_values()]
    return sorted(names)


FORMAT = Format((".xml", ".bin"), "openvino", ("fp16", "int8", "shape"), write)
