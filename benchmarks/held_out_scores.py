"""Whether the hold-out tells the truth about a set in which each photo comes in three exposures.

  python benchmarks/held_out_scores.py raccoon

Some of the set's photos are saved three times under unrelated names, and a model is trained on them with the default
hold-out. Its validation AP is then set beside its AP on the other photos, which it has never seen.
"""

import argparse
import json
import random
from dataclasses import replace
from pathlib import Path

from labelled_sets import write_yolo_split
from PIL import Image, ImageEnhance
from shared import DETECTOR, print_table, run, scratch

from detector.datasets.reading import read_dataset
from detector.datasets.records import Record
from detector.datasets.source import DataSource

EXPOSURES = (0.7, 1.0, 1.3)


def exposed(photo: Record, exposure: float, path: Path) -> Record:
    ImageEnhance.Brightness(Image.open(photo.path).convert("RGB")).enhance(exposure).save(path, quality=90)
    return replace(photo, path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--photos", type=int, default=80)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--train", nargs="+", default=["model=resnet18", "size=192", "epochs=12"], help="overrides for training"
    )
    arguments = parser.parse_args()
    dataset = read_dataset(DataSource(arguments.root))

    rows = []
    for seed in arguments.seeds:
        rng = random.Random(seed)
        photos = rng.sample(list(dataset.splits["train"]), len(dataset.splits["train"]))
        with scratch() as folder:
            copies = [
                exposed(photo, exposure, folder / f"{rng.getrandbits(48):x}.jpg")
                for photo in photos[: arguments.photos]
                for exposure in EXPOSURES
            ]
            write_yolo_split(folder / "seen", "train", copies, dataset.classes)
            write_yolo_split(folder / "unseen", "test", photos[arguments.photos :], dataset.classes)
            run(*DETECTOR, "train", f"data.root={folder / 'seen'}", f"out={folder / 'run'}", *arguments.train)
            unseen = [f"data.root={folder / 'unseen'}", f"out={folder / 'test'}"]
            run(*DETECTOR, "evaluate", f"weights={folder / 'run'}", *unseen)
            val, test = (json.loads((folder / name / "metrics.json").read_bytes()) for name in ("run", "test"))
        interval = " to ".join(f"{end:.2f}" for end in val.get("intervals", {}).get("map", ()))  # 0.1.0 has none
        rows.append((seed, f"{val['map']:.3f}", interval, f"{test['map']:.3f}"))
    print_table(["Seed", "Validation AP", "Its interval", "AP on unseen photos"], rows)


if __name__ == "__main__":
    main()
