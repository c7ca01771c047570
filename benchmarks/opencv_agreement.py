"""Check that OpenCV 4's dnn module finds the same boxes in a model's Darknet files as we do. Prints Markdown.

python benchmarks/opencv_agreement.py --peers PATH_TO_PYTHON --images dog.jpg --weights best.ckpt yolov3.weights

A checkpoint is exported first. Darknet files are given to OpenCV both as they are and as we export them again.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from detector.boxes.priors import Priors
from detector.model.checkpoint import load_network
from detector.model.darknet_files import load_darknet, save_darknet
from detector.model.network import Network
from detector.model.spec import BOX_VALUES, height_and_width

CONF = 0.25  # above 0.2, under which OpenCV zeroes scores unless the cfg sets `thresh`
MAX_PIXELS, MAX_SCORE = 1.0, 0.02  # OpenCV's BatchNorm adds 1e-6 to the variance, where ours adds 1e-5

# Runs in the peers' Python. A row is the centre and size as shares of the input, objectness, and each class's score.
OPENCV = """
import sys, cv2, numpy as np
cfg, weights, path = sys.argv[1:]
net, results = cv2.dnn.readNetFromDarknet(cfg, weights), []
outputs = [name for name in net.getLayerNames() if name.startswith("yolo")]
for image in np.load(path):
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    results.append(np.concatenate(net.forward(outputs)))
np.save(path, results)
"""


@torch.no_grad()
def compare(network: Network, weights: Path, images: list[Path], peers: Path, folder: Path) -> tuple[int, float, float]:
    """The number of boxes that either side scores above CONF before NMS, and the largest differences among them."""
    height, width = height_and_width(network.spec.size)
    pixels = np.stack([Image.open(path).convert("RGB").resize((width, height)) for path in images])
    np.save(path := folder / "exchange.npy", pixels)
    subprocess.run([peers, "-c", OPENCV, weights.with_suffix(".cfg"), weights, path], check=True)
    theirs = torch.from_numpy(np.load(path))
    centres, sizes = (theirs[..., :4] * torch.tensor([width, height] * 2)).split(2, dim=-1)
    their_boxes, their_scores = torch.cat([centres - sizes / 2, centres + sizes / 2], -1), theirs[..., BOX_VALUES:]

    logits = network(torch.from_numpy(pixels))
    boxes = Priors.of(network.spec.scales, height, width).decode(logits[..., :4])
    scores = logits[..., 4:BOX_VALUES].sigmoid() * logits[..., BOX_VALUES:].sigmoid()
    found = torch.maximum(scores, their_scores) > CONF
    if not found.any():
        sys.exit(f"{weights.name} finds nothing in these images, so there is nothing to compare.")
    moved = (boxes - their_boxes)[found.any(dim=-1)]
    return int(found.sum()), float(moved.abs().max()), float((scores - their_scores)[found].abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True, help="a Python that has opencv-python-headless<5")
    parser.add_argument("--weights", type=Path, nargs="+", required=True, help="checkpoints or Darknet .weights")
    parser.add_argument("--images", type=Path, nargs="+", required=True)
    args = parser.parse_args()
    print(
        "| Model | OpenCV reads | Boxes | Largest difference in pixels | In score |\n| --- | --- | ---: | ---: | ---: |"
    )
    agreed = True
    for path in args.weights:
        is_darknet = path.suffix == ".weights"
        network = load_darknet(path) if is_darknet else load_network(path)
        with tempfile.TemporaryDirectory() as folder:
            save_darknet(network, export := Path(folder, path.stem + ".weights"))
            for name, weights in (({"its own files": path} if is_darknet else {}) | {"our export": export}).items():
                count, pixels, score = compare(network, weights, args.images, args.peers, Path(folder))
                print(f"| {path.name} | {name} | {count} | {pixels:.4f} | {score:.5f} |", flush=True)
                agreed &= pixels <= MAX_PIXELS and score <= MAX_SCORE
    sys.exit(0 if agreed else "OpenCV disagrees.")


if __name__ == "__main__":
    main()
