"""A LiteRT (TensorFlow Lite) file, for Android phones and ARM boards. LiteRT's own converter makes it."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from detector.boxes.priors import Priors
from detector.errors import optional_module
from detector.export.base import Format, Request
from detector.inference.runtimes.base import INPUT, OUTPUTS
from detector.inference.runtimes.metadata import to_metadata
from detector.model.folding import folded
from detector.model.network import Network
from detector.model.spec import height_and_width


class _Decoded(nn.Module):
    """Maps one [1, H, W, 3] uint8 image of the spec's size to [1, P, 4] xyxy boxes and [1, P, C] scores."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        # The converter misreads tensors that are not contiguous in memory.
        self.network = folded(network).to(memory_format=torch.contiguous_format)
        priors = Priors.of(network.spec.scales, *height_and_width(network.spec.size))
        self.priors = Priors(*(part.contiguous() for part in priors))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        logits = self.network(images.float())
        offsets, objectness, classes = logits.split([4, 1, len(self.network.spec.classes)], dim=-1)
        outputs = self.priors.decode(offsets), objectness.sigmoid() * classes.sigmoid()
        return dict(zip(OUTPUTS, outputs, strict=True))


def write(request: Request, path: Path) -> None:
    """Write the .tflite file `path`, with the metadata inside it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # the converter's C++ part logs every step
    litert_torch = optional_module("litert_torch", "format=litert", "litert-torch")
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    litert_torch.config.show_progress = False
    spec = request.network.spec
    example = torch.zeros(1, *height_and_width(spec.size), 3, dtype=torch.uint8)
    converted = litert_torch.convert(_Decoded(request.network).eval(), sample_kwargs={INPUT: example})
    model = flatbuffer_utils.read_model_from_bytearray(converted.model_content())
    model.metadata = list(model.metadata or [])
    for key, value in to_metadata(spec).items():
        model.metadata.append(schema.MetadataT(name=key, buffer=len(model.buffers)))
        model.buffers.append(schema.BufferT(data=np.frombuffer(value.encode(), np.uint8)))
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))


FORMAT = Format((".tflite",), "litert", ("shape",), write, always_fixed=True)
