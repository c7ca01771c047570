"""What each part of the method adds: validation AP with one thing changed, over several seeds.

    python benchmarks/ablation.py data.root=bccd epochs=10 --seeds 0 1 2

Runs last equally many steps, so a part's cost in time is not counted. They share the cores, one each.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import mean, stdev
from tempfile import TemporaryDirectory

os.environ["OMP_NUM_THREADS"] = "1"

import torch
from shared import print_table

from detector import train
from detector.assign.ignore import ignore_mask
from detector.console import console
from detector.hardware import cores
from detector.loss import YoloLoss


class AcrossTheBatch(YoloLoss):
    """A classic mistake: each image is compared with every image's boxes."""

    def ignored(self, logits, priors, targets):
        everyone = targets.truth.boxes.flatten(0, 1).expand(len(logits), -1, -1)
        return ignore_mask(priors.decode(logits[..., :4]), everyone, targets.regions, self.config.ignore_iou)


class PerLayer(YoloLoss):
    """The other one: each output layer is compared only with the boxes that are encoded on it."""

    def ignored(self, logits, priors, targets):
        (image, prior, box), spans, masks = targets.positives, priors.spans[:, 0], []
        for span in spans.unique_consecutive():
            here, own = spans == span, torch.zeros_like(targets.truth.boxes)
            chosen = image[here[prior]], box[here[prior]]
            own[chosen] = targets.truth.boxes[chosen]
            masks.append(
                ignore_mask(priors.decode(logits[..., :4])[:, here], own, targets.regions, self.config.ignore_iou)
            )
        return torch.cat(masks, dim=1)


VARIANTS = {
    "default": [],
    "ignore mask: none": ["loss.ignore_iou=null"],
    "ignore mask: across the batch": ["loss._target_=ablation.AcrossTheBatch"],
    "ignore mask: per layer": ["loss._target_=ablation.PerLayer"],
    **{f"box loss: {name}": [f"loss.box={name}"] for name in ("diou", "giou", "iou", "mse")},
    **{f"assigner: {name}": [f"assigner={name}"] for name in ("yolo", "max_iou")},
    "no box voting": ["model.voting=false"],
    "no crop": ["augment.crop.p=0"],
    "mixup": ["augment.mixup.p=0.5"],
}


def validation_ap(name: str, arguments: list[str]) -> float:
    console.quiet = True
    with TemporaryDirectory() as out:
        only_at_the_end = "trainer.check_val_every_n_epoch=1000000"
        settings = "model=resnet18", *arguments, *VARIANTS[name]
        return 100 * train(*settings, only_at_the_end, "logger=[]", f"out={out}").scores["map"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, arguments = parser.parse_known_args()
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        runs = {n: [pool.submit(validation_ap, n, [*arguments, f"seed={s}"]) for s in options.seeds] for n in VARIANTS}
        scores = {}
        for name, own in runs.items():
            scores[name] = [run.result() for run in own]
            print(name, *(f"{ap:.1f}" for ap in scores[name]), file=sys.stderr)
    base = mean(scores["default"])
    rows = [(name, f"{mean(aps):.1f}", f"{stdev(aps):.1f}", f"{mean(aps) - base:+.1f}") for name, aps in scores.items()]
    print_table(("Variant", "AP", "Standard deviation", "Change"), rows)


if __name__ == "__main__":
    main()
