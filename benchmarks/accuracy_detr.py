"""One run of COCO-trained DETR-R50 for accuracy.py, in the peers' Python. Its one argument is the job, as JSON."""

import json
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.v2 import functional as F
from transformers import DetrForObjectDetection

MODEL = "facebook/detr-resnet-50"
COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
MAX_ASPECT = 1333 / 800  # DETR's own limit on the long side, as a multiple of the short side
# These three are DETR's own recipe.
BACKBONE_SHARE, WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.1, 1e-4, 0.1
NEW_CLASSES_BOOST = 10  # a classifier with untrained rows gets this multiple of the learning rate
WARM_UP = 0.05  # as a fraction of the time
BATCHES_SORTED_TOGETHER = 16
MAX_DETECTIONS = 300  # as many as the other contenders report

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HAS_BF16 = torch.cuda.is_bf16_supported() if DEVICE.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


class Example(NamedTuple):
    """A training image, with [N, 4] cxcywh boxes as fractions of its size, and [N] labels."""

    path: str
    aspect: float
    boxes: Tensor
    labels: Tensor


def read_examples(document: dict) -> list[Example]:
    """Return the images of a COCO document, without their crowd and difficult boxes."""
    label_of = {category["id"]: label for label, category in enumerate(document["categories"])}
    objects_of = defaultdict(list)
    for annotation in document["annotations"]:
        if not annotation["iscrowd"]:
            objects_of[annotation["image_id"]].append(annotation)
    examples = []
    for image in document["images"]:
        objects, width, height = objects_of[image["id"]], image["width"], image["height"]
        pixels = torch.tensor([one["bbox"] for one in objects], dtype=torch.float32).reshape(-1, 4)
        boxes = box_convert(pixels, "xywh", "cxcywh") / torch.tensor([width, height, width, height])
        labels = torch.tensor([label_of[one["category_id"]] for one in objects], dtype=torch.int64)
        examples.append(Example(image["path"], width / height, boxes, labels))
    return examples


class CocoSubset(nn.Module):
    """The trained classifier, reporting only these `rows`. COCO's other classes count towards "no object".

    Each class so keeps exactly its probability. Without the other rows, a zebra's would go to horse and cow.
    """

    def __init__(self, trained: nn.Linear, rows: list[int]) -> None:
        super().__init__()
        self.trained, self.rows = trained, rows
        self.other_rows = [row for row in range(trained.out_features) if row not in rows]

    def forward(self, states: Tensor) -> Tensor:
        logits = self.trained(states)
        no_object = logits[..., self.other_rows].logsumexp(-1, keepdim=True)
        return torch.cat([logits[..., self.rows], no_object], dim=-1)


@torch.no_grad()
def with_new_rows(trained: nn.Linear, rows: list[int | None]) -> nn.Linear:
    """Return a classifier with these rows of `trained`, a random row for each None, and the trained "no object" row."""
    adapted = nn.Linear(trained.in_features, len(rows) + 1)
    for label, row in enumerate([*rows, -1]):
        if row is not None:
            adapted.weight[label], adapted.bias[label] = trained.weight[row], trained.bias[row]
    return adapted


def adapt_classifier(model: DetrForObjectDetection, classes: list[str]) -> int:
    """Give the model these classes, and return how many are new. Those that COCO has keep their trained rows."""
    coco_rows = {name: int(row) for row, name in model.config.id2label.items()}
    rows = [coco_rows.get(COCO_SPELLINGS.get(name.lower(), name.lower().replace("_", " "))) for name in classes]
    adapt = with_new_rows if None in rows else CocoSubset
    model.class_labels_classifier = adapt(model.class_labels_classifier, rows)
    model.config.id2label = dict(enumerate(classes))
    return rows.count(None)


def load_pixels(path: str, short_side: int) -> Tensor:
    """Return a picture as DETR takes it: [3, H, W], resized and normalised."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    scale = min(short_side / min(image.size), MAX_ASPECT * short_side / max(image.size))
    resized = image.resize([max(round(side * scale), 1) for side in image.size], Image.Resampling.BILINEAR)
    return F.normalize(F.pil_to_tensor(resized) / 255, MEAN, STD)


def padded(pictures: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the pictures as a [B, 3, H, W] batch, and a [B, H, W] mask that is 0 on the padding."""
    height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2))
    pixels = torch.zeros(len(pictures), 3, height, width)
    mask = torch.zeros(len(pictures), height, width, dtype=torch.int64)
    for index, picture in enumerate(pictures):
        _, own_height, own_width = picture.shape
        pixels[index, :, :own_height, :own_width] = picture
        mask[index, :own_height, :own_width] = 1
    return pixels.to(DEVICE, memory_format=torch.channels_last), mask.to(DEVICE)


def endless_batches(examples: list[Example], size: int) -> Iterator[tuple[Example, ...]]:
    """Yield shuffled batches of images with like proportions, so that little time goes on padding."""
    while True:
        for pool in batched(random.sample(examples, len(examples)), size * BATCHES_SORTED_TOGETHER):
            batches = list(batched(sorted(pool, key=lambda example: example.aspect), size))
            yield from random.sample(batches, len(batches))


def randomly_flipped(example: Example, short_side: int) -> tuple[Tensor, dict[str, Tensor]]:
    """Return an example's pixels and its target, mirrored half of the time."""
    pixels, boxes = load_pixels(example.path, short_side), example.boxes.clone()
    if random.random() < 0.5:
        pixels = pixels.flip(-1)
        boxes[:, 0] = 1 - boxes[:, 0]
    return pixels, {"boxes": boxes.to(DEVICE), "class_labels": example.labels.to(DEVICE)}


def decoded(model: DetrForObjectDetection, pictures: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the [B, 100, classes + 1] logits and [B, 100, 4] cxcywh boxes of each decoder layer, in fp32.

    The library's `auxiliary_loss` option would also feed each layer's normalised output to the next layer, which the
    weights were not trained with. So the layers' outputs are collected here.
    """
    decoder, states = model.model.decoder, []
    hooks = [layer.register_forward_hook(lambda _, __, output: states.append(output)) for layer in decoder.layers]
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=HAS_BF16):
        model.model(*padded(pictures))
    for hook in hooks:
        hook.remove()
    normalised = [decoder.layernorm(state.float()) for state in states]
    return [(model.class_labels_classifier(state), model.bbox_predictor(state).sigmoid()) for state in normalised]


def make_optimizer(model: DetrForObjectDetection, lr: float, has_new_classes: bool) -> torch.optim.Optimizer:
    """Return AdamW, with each group's highest learning rate in its `peak_lr`."""
    shares = {"model.backbone.": BACKBONE_SHARE}
    if has_new_classes:
        shares["class_labels_classifier."] = NEW_CLASSES_BOOST
    by_share = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            by_share[next((share for prefix, share in shares.items() if name.startswith(prefix)), 1)].append(parameter)
    groups = [{"params": parameters, "peak_lr": lr * share} for share, parameters in by_share.items()]
    return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)


def train(model: DetrForObjectDetection, examples: list[Example], job: dict, has_new_classes: bool) -> int:
    """Fine-tune for the job's minutes, with a warm-up and a cosine decay by the clock. Return the images seen."""
    for name, parameter in model.model.backbone.named_parameters():
        # DETR never trains the stem and the first stage.
        parameter.requires_grad_(any(f"layer{stage}." in name for stage in (2, 3, 4) if stage >= job["freeze"]))
    optimizer = make_optimizer(model, job["lr"], has_new_classes)
    batches, seen = endless_batches(examples, job["batch"]), 0
    model.train()
    began = time.monotonic()
    while (progress := (time.monotonic() - began) / (60 * job["minutes"])) < 1:
        factor = min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
        for group in optimizer.param_groups:
            group["lr"] = factor * group["peak_lr"]
        pictures, targets = zip(*(randomly_flipped(one, job["size"]) for one in next(batches)), strict=True)
        layers = decoded(model, list(pictures))
        loss = sum(model.loss_function(logits, targets, DEVICE, boxes, model.config)[0] for logits, boxes in layers)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        optimizer.zero_grad()
        seen += len(pictures)
    return seen


@torch.no_grad()
def detect(model: DetrForObjectDetection, document: dict, short_side: int) -> list[dict]:
    """Return COCO results for a document's images. A box may come with several classes, as the others' may."""
    model.eval()
    categories, results = [category["id"] for category in document["categories"]], []
    for image in document["images"]:
        [logits], [fractions] = decoded(model, [load_pixels(image["path"], short_side)])[-1]
        boxes = box_convert(fractions.cpu(), "cxcywh", "xyxy").clamp(0, 1)
        boxes = box_convert(boxes * torch.tensor([image["width"], image["height"]] * 2), "xyxy", "xywh").tolist()
        scores = logits.softmax(-1)[:, :-1].flatten()
        best = scores.topk(min(MAX_DETECTIONS, len(scores)))
        for score, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            query, label = divmod(index, len(categories))
            place = {"image_id": image["id"], "category_id": categories[label]}
            results.append(place | {"bbox": boxes[query], "score": score})
    return results


def main(job: dict) -> None:
    random.seed(job["seed"])
    torch.manual_seed(job["seed"])
    out, training = Path(job["out"]), json.loads(Path(job["train"]).read_text())
    model = DetrForObjectDetection.from_pretrained(MODEL)
    new_classes = adapt_classifier(model, [category["name"] for category in training["categories"]])
    model.to(DEVICE, memory_format=torch.channels_last)
    seen = train(model, read_examples(training), job, new_classes > 0) if job["minutes"] else 0
    (out / "facts.json").write_text(json.dumps({"images_seen": seen, "new_classes": new_classes}))
    for split, file in job["annotations"].items():
        results = detect(model, json.loads(Path(file).read_text()), job["size"])
        (out / f"{split}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
