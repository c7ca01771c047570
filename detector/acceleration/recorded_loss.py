"""A micro-batch's forward pass, loss and backward pass as one graph, behind the face of an ordinary loss.

The graph leaves the gradients in buffers. The loss that is returned has a backward function that merely hands them to
the parameters. So Lightning's loop, DDP, gradient accumulation and fp16's loss scale all work as they do eagerly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from detector.acceleration.graphs import Graphs
from detector.acceleration.padding import Padder
from detector.assign.positives import Positives
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from detector.data.batches import MicroBatch
from detector.loss import Targets

# Takes a micro-batch, its priors and a factor, and returns the loss to run backward on, and its terms by name.
LossFunction = Callable[[MicroBatch, Priors, Tensor], tuple[Tensor, dict[str, Tensor]]]


class RecordedLoss:
    """Is called like `loss_of`, and gives the same loss and gradients.

    Args:
        loss_of: Runs `network` and a loss that heeds `Targets.weights`. It must depend on nothing else that changes.
        network: The module whose parameters get gradients.
        graphs: Records and replays.
        scaler: fp16's `GradScaler`, if there is one.
    """

    def __init__(self, loss_of: LossFunction, network: nn.Module, graphs: Graphs, scaler: Any = None) -> None:
        self.step, self.graphs, self.scaler = _Step(network, loss_of), graphs, scaler
        self.padded = Padder()
        self.layers, self.parameters = list(network.modules()), dict(self.step.named_parameters())
        self.statistics = [buffer for name, buffer in network.named_buffers() if name not in ("mean", "std")]
        self.gradients: dict[str, Tensor] = {}
        self.terms = {name: next(network.parameters()).new_zeros(()) for name in ("box", "objectness", "class")}

    def __call__(self, micro_batch: MicroBatch, priors: Priors, factor: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        trained = {name: parameter for name, parameter in self.parameters.items() if parameter.requires_grad}
        for name in trained.keys() - self.gradients.keys():
            self.gradients[name] = torch.zeros_like(trained[name])
        gradients = [self.gradients[name] for name in trained]
        # fp16 needs its loss scale in the backward pass, and that runs here already.
        loss_scale = self.scaler.scale(torch.ones_like(factor)) if self.scaler else torch.ones_like(factor)

        truth, regions, positives, weights = self.padded(micro_batch.targets)
        inputs: Any = [factor, loss_scale, micro_batch.images, *truth, regions, weights, *positives, *priors]
        written = [*gradients, *self.terms.values(), *self.statistics]
        modes = tuple(layer.training for layer in self.layers)
        addresses = tuple(parameter.data_ptr() for parameter in self.parameters.values())
        self.graphs.run(self._forward_and_backward, inputs, written, key=(modes, addresses))

        terms = torch.stack(list(self.terms.values()))
        loss = _KnownGradients.apply(terms.sum(), gradients, loss_scale, *trained.values())
        return loss, dict(zip(self.terms, terms, strict=True))

    def _forward_and_backward(self, factor: Tensor, loss_scale: Tensor, images: Tensor, *rest: Tensor) -> None:
        boxes, labels, regions, weights, image, prior, box, *parts_of_priors = rest
        targets = Targets(PaddedBoxes(boxes, labels), regions, Positives(image, prior, box), weights)
        micro_batch, priors = MicroBatch(images, targets), Priors(*parts_of_priors)
        # Stand-ins share the parameters' memory, but not DDP's hooks or the stream that autograd remembers for them.
        stand_ins: Any = {name: nn.Parameter(p.detach()) for name, p in self.parameters.items() if p.requires_grad}
        loss, terms = functional_call(self.step, stand_ins, (micro_batch, priors, factor))
        with torch.autocast(images.device.type, enabled=False):
            gradients = torch.autograd.grad(loss * loss_scale, list(stand_ins.values()))
        with torch.no_grad():
            torch._foreach_copy_([self.gradients[name] for name in stand_ins], list(gradients))
            torch._foreach_copy_(list(self.terms.values()), [terms[name] for name in self.terms])


class _Step(nn.Module):
    """Makes a module of `loss_of`, so that `functional_call` can swap the network's parameters for one call."""

    def __init__(self, network: nn.Module, loss_of: LossFunction) -> None:
        super().__init__()
        self.network, self.loss_of = network, loss_of

    def forward(self, micro_batch: MicroBatch, priors: Priors, factor: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self.loss_of(micro_batch, priors, factor)


class _KnownGradients(torch.autograd.Function):
    """Returns `loss`, whose gradients for `parameters` are already known, multiplied by `loss_scale`."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], loss_scale: Tensor, *parameters: Tensor) -> Tensor:
        ctx.gradients, ctx.loss_scale = gradients, loss_scale
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return None, None, None, *torch._foreach_mul(ctx.gradients, upstream / ctx.loss_scale)
