"""Time reading a labelled set, against Ultralytics' first scan, and `inspect`'s tables against importing Lightning.

    python benchmarks/reading.py --peers .peers/bin/python

The sets are YOLO folders of 640x480 JPEGs with seven boxes each, in the page cache. Each read is a fresh process,
and its time and memory leave out the imports.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import ExifTags, Image

BOXES = 7
LINKS = 10_000  # images that share one file on disk
MEASURE = """
import json, resource, sys, time, psutil
from pathlib import Path
root = Path(sys.argv[1])
{imports}
before, start, cpu = psutil.Process().memory_info().rss, time.perf_counter(), time.process_time()
{read}
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print("\\n" + json.dumps([boxes, seconds, cpu, (peak - before) / 1e6]))
"""
OURS = MEASURE.format(
    imports="from detector.datasets.reading import read_dataset; from detector.datasets.source import DataSource",
    read="boxes = len(read_dataset(DataSource(root)).splits['train'].boxes)",
)
ULTRALYTICS = MEASURE.format(
    imports="from ultralytics import settings; settings.update(sync=False); from ultralytics.data import YOLODataset",
    read="data = YOLODataset(str(root / 'images/train'), data=dict(names=dict(enumerate('abc'))), augment=False)\n"
    "boxes = sum(len(label['cls']) for label in data.labels)",
)


def write_set(root: Path, count: int, exif: bool) -> Path:
    rng, tags = np.random.default_rng(0), Image.Exif()
    tags.update({ExifTags.Base.Make: "Camera", ExifTags.Base.Orientation: 1})
    picture = Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8)).resize((640, 480))
    for folder in ("images", "labels"):
        (root / folder / "train").mkdir(parents=True)
    (root / "data.yaml").write_text("train: images/train\nnames: [a, b, c]\n")
    for number in range(count):
        path = root / f"images/train/{number}.jpg"
        if number % LINKS:
            path.hardlink_to(path.with_stem(str(number - number % LINKS)))
        else:
            picture.save(path, exif=tags if exif else b"")
        rows = enumerate(rng.uniform(0.15, 0.3, (BOXES, 4)).round(6).tolist())
        text = "".join(f"{row % 3} {x} {y} {width} {height}\n" for row, (x, y, width, height) in rows)
        (root / f"labels/train/{number}.txt").write_text(text)
    return root


def read_once(python: str, script: str, root: Path, count: int) -> list[float]:
    """Seconds, CPU seconds and megabytes."""
    (root / "labels/train.cache").unlink(missing_ok=True)
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(root.parent)}
    run = subprocess.run([python, "-c", script, root], capture_output=True, text=True, env=os.environ | offline)
    if run.returncode:
        sys.exit(run.stderr)
    boxes, *figures = json.loads(run.stdout.splitlines()[-1])
    assert boxes == count * BOXES
    return figures


def seconds_until(text: str, *arguments: str) -> float:
    """From starting Python to the line that holds `text`."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE, text=True) as process:
        [seconds] = [time.perf_counter() - start for line in process.stdout or () if text in line]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON", help="a Python that has Ultralytics")
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3, help="the tables give medians")
    parser.add_argument("--exif", action="store_true", help="give every image EXIF data, as cameras do")
    args = parser.parse_args()
    readers: dict[str, tuple[str, str]] = {"detector": (sys.executable, OURS)}
    if args.peers:
        readers["Ultralytics"] = (args.peers, ULTRALYTICS)

    with tempfile.TemporaryDirectory() as folder:
        print("| Images | Reader | Seconds | CPU seconds | Added MB | Time against detector |")
        print("| ---: | --- | ---: | ---: | ---: | ---: |")
        for count in args.images:
            root = write_set(Path(folder, "set"), count, args.exif)
            runs = [[read_once(*reader, root, count) for reader in readers.values()] for _ in range(args.repeats)]
            medians = np.median(runs, axis=0)
            for name, (seconds, cpu, memory) in zip(readers, medians, strict=True):
                ratio = seconds / medians[0, 0]
                print(f"| {count:,} | {name} | {seconds:.2f} | {cpu:.2f} | {memory:.0f} | {ratio:.1f}x |", flush=True)
            shutil.rmtree(root)

        inspect = ["-m", "detector", "inspect", f"data.root={write_set(Path(folder, 'set'), 200, args.exif)}"]
        tables, lightning = [], []
        for repeat in range(args.repeats):
            tables.append(seconds_until("mean IoU", *inspect, f"out={folder}/{repeat}"))
            lightning.append(seconds_until("imported", "-c", "import lightning; print('imported')"))
        print("\n| From starting Python to | Seconds |\n| --- | ---: |")
        print(f"| `inspect`'s tables, on 200 images | {median(tables):.2f} |")
        print(f"| the end of `import lightning` | {median(lightning):.2f} |")


if __name__ == "__main__":
    main()
