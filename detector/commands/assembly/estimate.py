"""Estimates the time that a run still needs, from the steps that it has taken."""

import math
from collections import Counter, deque
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

SLOW_BATCHES = 2  # at each new amount of work, so many may wait for kernels, a compiler or a CUDA graph
WINDOW = 60  # batches
VALIDATION_COST = 1.03


@dataclass
class Pace:
    """Models a batch's time as a fixed part, and a part that grows with its work.

    Work is the pixels of an input, times a factor while the backbone's backward pass runs too.
    """

    seen: Counter[float] = field(default_factory=Counter)
    recent: deque[tuple[float, float, float]] = field(default_factory=lambda: deque(maxlen=WINDOW))
    steady_seconds: float = 0.0

    def add(self, work: float, fixed_seconds: float, growing_seconds: float) -> None:
        """Note one batch. The first ones of a kind pay one-off costs, and are left out."""
        self.seen[work] += 1
        if self.seen[work] > SLOW_BATCHES:
            self.recent.append((work, fixed_seconds, growing_seconds))
            self.steady_seconds += fixed_seconds + growing_seconds

    def seconds_for(self, batches: float, mean_work: float) -> float:
        """Return the time for so many more batches, with their validations; or infinity before any has been timed."""
        if not self.recent:
            return math.inf
        work, fixed, growing = np.mean(self.recent, axis=0)
        return VALIDATION_COST * batches * (fixed + growing * mean_work / work)


@torch.no_grad()
def thaw_factor(network: nn.Module, backbone: Collection[str]) -> float:
    """Return how much more a step computes once the parameters named in `backbone` train too.

    A layer's backward pass costs about twice its forward pass, and frozen layers have none.
    """
    probe, costs = deepcopy(network).cpu().eval(), Counter[str]()

    def count(name: str, layer: Any, output: Tensor) -> None:
        kind = "thawing" if f"{name}.weight" in backbone else "trained" if layer.weight.requires_grad else "frozen"
        costs[kind] += output.numel() * layer.weight[0].numel()

    for name, layer in probe.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, output, name=name: count(name, layer, output))
    probe(torch.zeros(1, 64, 64, 3))
    before = costs.total() + 2 * costs["trained"]
    return (before + 2 * costs["thawing"]) / before
