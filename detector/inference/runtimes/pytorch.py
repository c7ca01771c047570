"""PyTorch, which is the runtime for GPUs, for validation during training, and for checking conversions."""

from copy import deepcopy
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from detector.boxes.priors import cached_priors
from detector.hardware import limit_torch_threads, memory_format
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import Runtime
from detector.model.folding import folded
from detector.model.network import Network
from detector.model.spec import BOX_VALUES, height_and_width

BATCH_PIXELS = 8 * 416 * 416  # on a CPU, larger batches fall out of the cache
MAX_BATCH = 8
GPU_FACTOR = 4  # a GPU takes batches this many times as large
MAX_GRAPHS = 16
WARM_UP_RUNS = 3  # cuDNN chooses its kernels and takes its workspace before the capture
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class TorchRuntime(Runtime):
    """Runs a copy of a network on the network's device.

    Args:
        network: is not changed.
        dtype: the type in which convolutions and linear layers compute.
        fold: fold BatchNorm into the convolutions, which is faster. A check of anything folded turns this off.
    """

    def __init__(self, network: Network, dtype: torch.dtype, fold: bool = True) -> None:
        limit_torch_threads()
        self.device, self.dtype = network.mean.device, dtype
        self.network = (folded(network) if fold else deepcopy(network)).eval().requires_grad_(False)
        for layer in self.network.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):  # autocast would cast these anew for every batch
                layer.to(dtype, memory_format=memory_format(self.device))  # type: ignore[call-overload]
        height, width = height_and_width(network.spec.size)
        self.batch = min(max(BATCH_PIXELS // (height * width), 1), MAX_BATCH)
        self.batch *= GPU_FACTOR if self.device.type == "cuda" else 1
        self.name = f"PyTorch on {self.device}, {next(name for name in DTYPES if DTYPES[name] == dtype)}"

    @torch.no_grad()
    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        logits = self.forward(torch.from_numpy(images).to(self.device))
        # No score exceeds its objectness, so only priors whose objectness passes are decoded and leave the device.
        objectness = logits[..., 4].float().sigmoid()
        image, prior = (objectness > conf).nonzero(as_tuple=True)
        chosen = logits[image, prior].float()
        priors = cached_priors(self.network.spec.scales, *images.shape[1:3], self.device)
        boxes = priors.take(prior).decode(chosen[:, :4])
        scores = chosen[:, BOX_VALUES:].sigmoid() * objectness[image, prior, None]
        ends = np.searchsorted(image.cpu().numpy(), np.arange(1, len(images)))
        return list(map(Candidates, np.split(boxes.cpu().numpy(), ends), np.split(scores.cpu().numpy(), ends)))

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, H, W, 3] uint8 images on the device to [B, P, 5 + classes] logits."""
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False):
            return self.network(images)


class CudaGraphRuntime(TorchRuntime):
    """Replays the network as a CUDA graph, because launching its kernels one by one takes longer than they run."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        super().__init__(network, dtype)
        self.name += ", CUDA graphs"
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.seen: set[torch.Size] = set()
        self.pool = torch.cuda.graph_pool_handle()  # safe to share: one graph runs at a time, and its output is copied
        self.stream = torch.cuda.Stream(self.device)  # graphs share a pool only if they are recorded on one stream
        self.lock = Lock()

    def forward(self, images: Tensor) -> Tensor:
        with self.lock, torch.cuda.device(self.device):
            if images.shape not in self.graphs:
                # Only a shape that comes again is worth recording.
                if images.shape not in self.seen or len(self.graphs) == MAX_GRAPHS:
                    self.seen.add(images.shape)
                    return super().forward(images)
                self.graphs[images.shape] = self._record(images.clone())
            graph, inputs, outputs = self.graphs[images.shape]
            inputs.copy_(images)
            graph.replay()
            return outputs.clone()

    def _record(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_RUNS):
                super().forward(inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
            outputs = super().forward(inputs)
        return graph, inputs, outputs
