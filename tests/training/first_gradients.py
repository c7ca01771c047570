"""`detector train` with BatchNorm frozen, which saves the first step's gradients beside the run's folder."""

import sys

import torch

from detector.commands.main import main
from detector.training.module import DetectorModule


def save_gradients(module):
    if module.ranks.is_first:
        gradients = {name: parameter.grad for name, parameter in module.network.named_parameters()}
        torch.save(gradients, f"{sys.argv[-1].removeprefix('out=')}.pt")


if __name__ == "__main__":
    DetectorModule._descend = save_gradients
    DetectorModule.on_train_batch_start = lambda module, *_: module.network.eval()
    main(["train", "trainer.max_steps=1", *sys.argv[1:]])
