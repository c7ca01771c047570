"""A network as one ONNX graph, from uint8 pixels to boxes and scores."""

import warnings
from io import BytesIO

import torch
from torch import Tensor, nn

from detector.boxes.priors import Priors
from detector.model.folding import folded
from detector.model.network import Network
from detector.model.spec import GRID

OPSET = 17


class Decoded(nn.Module):
    """[B, H, W, 3] uint8 RGB to [B, P, 4] xyxy pixels and [B, P, C] scores."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = folded(network).cpu().float()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        offsets, objectness, classes = self.network(images).split([4, 1, len(self.network.spec.classes)], dim=-1)
        priors = Priors.of(self.network.spec.scales, images.shape[1], images.shape[2])
        return priors.decode(offsets), objectness.sigmoid() * classes.sigmoid()


def to_onnx(network: Network) -> bytes:
    """The serialised graph, for any batch size and any sides that are multiples of 32."""
    buffer = BytesIO()
    # The tracing exporter takes an eighth of the time of the newer one. It warns of whatever might not carry over to
    # other shapes; callers test that instead.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            Decoded(network).eval(),
            (torch.zeros(2, 2 * GRID, 3 * GRID, 3, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes={"images": {0: "batch", 1: "height", 2: "width"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()
