"""Install the programs that the benchmarks compare with, in a virtual environment of their own, .peers.

    python benchmarks/peers.py

Some of them are GPL or AGPL, so they run as separate processes and detector never imports them.
"""

import subprocess
import venv
from importlib.metadata import version
from pathlib import Path

HOME = Path(__file__).parents[1] / ".peers"
PEERS = ["ultralytics==8.4.190", "pytorchyolo==1.8.0", "mmdet==3.3.0", "mmengine", "mmcv-lite"]
# The versions that the peers require contradict each other, so their dependencies are installed from this list.
NEEDS = ["opencv-python-headless<5", "addict", "matplotlib", "polars", "psutil", "pycocotools", "pyyaml", "requests"]
NEEDS += ["rich", "scipy", "shapely", "six", "termcolor", "terminaltables", "timm", "tqdm", "yapf"]
NEEDS += ["transformers==5.27.1"]  # runs DETR-R50, and can have its own dependencies


def peers_python() -> Path:
    """Return the path of that environment's Python, and install it first if it lacks any of the packages."""
    python, ready = HOME / "bin/python", HOME / "ready"
    wanted = "\n".join([*PEERS, *NEEDS])
    if not ready.exists() or ready.read_text() != wanted:
        venv.create(HOME, with_pip=True)
        same_torch = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
        for packages in ([*same_torch, *NEEDS], ["--no-deps", *PEERS]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.write_text(wanted)
    return python


if __name__ == "__main__":
    print(peers_python())
