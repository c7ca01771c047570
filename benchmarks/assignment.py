"""How fast priors are assigned, and how many boxes each rule loses. Prints Markdown.

python benchmarks/assignment.py --peers PATH_TO_PYTHON --voc VOCdevkit
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from detector.assign.encoder import LabelEncoder
from detector.assign.ignore import ignore_mask
from detector.assign.max_iou import BACKGROUND, MaxIoUAssigner
from detector.assign.positives import Positives
from detector.boxes.anchors import Scale, shape_iou
from detector.boxes.iou import centre_and_size, pairwise_iou
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource

SCALES = [
    Scale(32, ((116, 90), (156, 198), (373, 326))),
    Scale(16, ((30, 61), (62, 45), (59, 119))),
    Scale(8, ((10, 13), (16, 30), (33, 23))),
]
SIDE = 416
PRIORS = Priors.of(SCALES, SIDE, SIDE).boxes()

# Runs in the peers' Python: one assignment for each line that it reads, answered with the seconds that it took.
MMDETECTION = """
import sys, time
from unittest.mock import MagicMock
import mmcv, torch
mmcv.__version__, sys.modules["mmcv._ext"] = "2.1.0", MagicMock()  # the assigner needs no compiled part of mmcv
from mmdet.models.task_modules.assigners import MaxIoUAssigner
from mmengine.structures import InstanceData
torch.set_num_threads(int(sys.argv[2]))
priors, boxes, labels, ours = torch.load(sys.argv[1])
for _ in sys.stdin:
    start = time.perf_counter()
    result = MaxIoUAssigner(0.5, 0.4).assign(InstanceData(priors=priors), InstanceData(bboxes=boxes, labels=labels))
    seconds = time.perf_counter() - start
    assert torch.equal(result.gt_inds, ours), "last_wins and MMDetection disagree"
    print(seconds, flush=True)
"""


def random_boxes(*shape: int, side: int, longest: int) -> Tensor:
    centres, sizes = torch.rand(*shape, 2) * side, 8 + torch.rand(*shape, 2) * (longest - 8)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def alternate(title: str, runs: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Print and return the median seconds of each run. They take turns, so that drift in speed affects all alike."""
    seconds = [[run() for run in runs.values()] for _ in range(1 + rounds)][1:]
    medians = dict(zip(runs, map(statistics.median, zip(*seconds, strict=True)), strict=True))
    print(f"\n| {title} | ms |\n| --- | ---: |")
    for name, median in medians.items():
        print(f"| {name} | {1000 * median:.1f} |")
    return medians


def time_max_iou(peers: Path | None, rounds: int) -> None:
    inputs = *(random_boxes(n, side=1000, longest=300) for n in (200_000, 100)), torch.randint(20, (100,))
    jobs = {rule: partial(MaxIoUAssigner(conflicts=rule).assign, *inputs) for rule in ("by_iou", "last_wins")}
    runs: dict[str, Callable[[], float]] = {f"`{rule}`": partial(timed, job) for rule, job in jobs.items()}
    with ExitStack() as stack:
        if peers:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "inputs.pt")
            torch.save((*inputs, jobs["last_wins"]().gt_inds), path)
            command = [peers, "-c", MMDETECTION, path, str(torch.get_num_threads())]
            peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            stack.enter_context(peer)

            def ask() -> float:
                print(file=peer.stdin, flush=True)
                return float(peer.stdout.readline() or sys.exit("MMDetection failed; its error is above."))

            runs["MMDetection"] = ask
        medians = alternate("MaxIoU, 100 boxes and 200,000 priors", runs, rounds)
    if peers:
        print(f"\nThe default is {medians['MMDetection'] / medians['`by_iou`']:.1f} times as fast as MMDetection.")


def time_batch(count: int, rounds: int) -> None:
    scales = [Scale(scale.stride, scale.anchors, 2.0) for scale in SCALES]
    truth = PaddedBoxes(random_boxes(8, count, side=320, longest=100), torch.randint(20, (8, count)))
    predicted = Priors.of(scales, 320, 320).decode(torch.randn(8, 6300, 4) / 2)
    jobs = {
        "Label encoder": partial(LabelEncoder(0.3).positives, truth, scales, 320, 320),
        "MaxIoU in its place": partial(MaxIoUAssigner().positives, truth, scales, 320, 320),
        "Ignore mask": partial(ignore_mask, predicted, truth.boxes, truth.boxes[:, :0], 0.7),
    }
    alternate(f"8 images of {count} boxes at size 320", {n: partial(timed, job) for n, job in jobs.items()}, rounds)


# Each rule returns [B, P]: the box that each prior is a positive for, counted from 1, or 0 for none.


def one_anchor_each(truth: PaddedBoxes, by_fit: bool) -> Tensor:
    """YOLO's plain encoder: each box overwrites its best prior, in file order or with the best fit last."""
    assigned = torch.zeros(len(truth.boxes), len(PRIORS), dtype=torch.long)
    image, box = truth.valid.nonzero(as_tuple=True)
    alone = PaddedBoxes(truth.boxes[image, box, None], truth.labels[image, box, None])  # one image for each box
    row, prior, _ = LabelEncoder().positives(alone, SCALES, SIDE, SIDE)
    anchors = np.concatenate([scale.anchors for scale in SCALES])
    fits = shape_iou(centre_and_size(alone.boxes[:, 0])[1].numpy(), anchors).max(axis=1)
    order = np.lexsort([*alone.boxes[:, 0].numpy().T, fits]) if by_fit else range(len(box))
    prior = prior[row.argsort()]
    for n in order:
        assigned[image[n], prior[n]] = box[n] + 1
    return assigned


def best_prior_each(truth: PaddedBoxes) -> Tensor:
    """MaxIoU in which the higher IoU keeps a contested prior, and the other box tries no second one."""
    order = truth.canonical_order()
    boxes = truth.take(order).boxes
    overlaps = pairwise_iou(boxes, PRIORS)
    claims, box = overlaps.mul_(overlaps == overlaps.amax(dim=2, keepdim=True)).max(dim=1)
    by_threshold = max_iou(truth, match_low_quality=False)
    return (order.gather(1, box) + 1).where(claims > 0, by_threshold)


def max_iou(truth: PaddedBoxes, **settings: object) -> Tensor:
    return MaxIoUAssigner(**settings).assign(PRIORS, *truth).gt_inds.clamp(min=BACKGROUND)


def in_training(truth: PaddedBoxes, assigner: LabelEncoder | MaxIoUAssigner) -> Tensor:
    image, prior, box = assigner.positives(truth, SCALES, SIDE, SIDE)
    return box.new_zeros(len(truth.boxes), len(PRIORS)).index_put_((image, prior), box + 1)


RULES = {
    "Plain YOLO encoder: the later box keeps a prior": partial(one_anchor_each, by_fit=False),
    "The better fit keeps it": partial(one_anchor_each, by_fit=True),
    "The better fit keeps it, the other takes its next best (`LabelEncoder`)": partial(
        in_training, assigner=LabelEncoder()
    ),
    "MaxIoU: the later box keeps a prior (`last_wins`)": partial(max_iou, conflicts="last_wins"),
    "The higher IoU keeps it": best_prior_each,
    "The higher IoU keeps it, the other takes its next best (`by_iou`)": max_iou,
    "The same among priors that can reach the box's centre (`assigner=max_iou`)": partial(
        in_training, assigner=MaxIoUAssigner()
    ),
}


def count_losses(root: Path) -> None:
    records = list(read_dataset(DataSource(root=root, train_split="trainval"), ["trainval"]).splits["trainval"])
    batches = []
    for count in {len(record.boxes) for record in records}:  # equal lengths need no padding
        group = [record for record in records if len(record.boxes) == count]
        boxes = torch.stack([torch.tensor(r.boxes) * (SIDE / max(r.width, r.height)) for r in group])
        labels = torch.stack([torch.tensor(record.labels) for record in group])
        batches += map(PaddedBoxes, boxes.split(32), labels.split(32))
    total = sum(batch.labels.numel() for batch in batches)
    print(f"\n| Rule | Boxes with no prior, of {total:,} | Images that box order changes, of {len(records):,} |")
    print("| --- | ---: | ---: |")
    for name, rule in RULES.items():
        lost = changed = 0
        for truth in batches:
            assigned, backwards = rule(truth), rule(PaddedBoxes(truth.boxes.flip(1), truth.labels.flip(1)))
            image, prior = assigned.nonzero(as_tuple=True)
            lost += Positives(image, prior, assigned[image, prior] - 1).lost(truth)
            restored = (truth.labels.shape[1] + 1 - backwards).where(backwards > 0, 0)
            changed += int((assigned != restored).any(dim=1).sum())
        print(f"| {name} | {lost} | {changed} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, help="a Python that has mmdet, mmengine and mmcv-lite")
    parser.add_argument("--voc", type=Path, help="a VOCdevkit with VOC2007 alone: count the boxes that are lost")
    parser.add_argument("--rounds", type=int, default=9, help="timed runs of each job; 0 times nothing")
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.rounds:
        print(f"Medians of {args.rounds} runs on {torch.get_num_threads()} threads, torch {torch.__version__}.")
        time_max_iou(args.peers, args.rounds)
        for count in (10, 300):
            time_batch(count, args.rounds)
    if args.voc:
        count_losses(args.voc)


if __name__ == "__main__":
    main()
