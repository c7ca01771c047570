"""Large jobs: the peak memory of `predict` on few and many pictures, and tiles on a mosaic of test pictures."""

import argparse
import math
from itertools import cycle, islice
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import psutil
from PIL import Image
from shared import DETECTOR, print_table, scratch

from detector import Detector
from detector.datasets.reading import read_dataset
from detector.datasets.records import Record, Records
from detector.datasets.source import DataSource
from detector.datasets.splits import named_split, with_classes
from detector.media.images import read_image
from detector.metrics.scores import score

CONF, MAX_DET = 0.001, 300
POLL_SECONDS = 0.01


def peak_memory(weights: Path, pictures: list[str], count: int, size: int, folder: Path) -> int:
    """Resident bytes, sampled, of a run that writes its annotated pictures."""
    (source := folder / f"source-{count}").mkdir()
    for number, picture in enumerate(map(Path, islice(cycle(pictures), count))):
        (source / f"{number}{picture.suffix}").symlink_to(picture.resolve())
    keys = f"weights={weights}", f"source={source}", f"size={size}", f"out={folder / f'out-{count}'}"
    process, peak = psutil.Popen([*DETECTOR, "predict", *keys], stdout=DEVNULL), 0
    while True:
        peak = max(peak, process.memory_info().rss)
        try:
            assert process.wait(POLL_SECONDS) == 0
        except psutil.TimeoutExpired:
            continue
        return peak


def mosaic(records: Records, path: Path) -> Record:
    """A square grid of pictures, with their boxes."""
    side, cell = math.isqrt(len(records)), records.sizes.max(axis=0)
    canvas, boxes = Image.new("RGB", tuple(side * cell)), []
    for number, record in enumerate(records):
        corner = cell * divmod(number, side)
        canvas.paste(Image.fromarray(read_image(record.path)[0]), tuple(corner))
        boxes.append(record.boxes + np.tile(corner, 2))
    canvas.save(path, compress_level=1)
    return Record(path, 0, *canvas.size, np.concatenate(boxes), records.labels, records.ignore)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True, type=Path, help="a checkpoint, trained without tiles on --data")
    parser.add_argument("--data", required=True, type=Path, help="a data set with a test split")
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--memory-size", type=int, default=160, help="a small input keeps the long run short")
    parser.add_argument("--side", type=int, default=8, help="the most pictures along the mosaic's side")
    args = parser.parse_args()

    dataset = read_dataset(source := DataSource(args.data))
    with scratch() as folder:
        whole = Detector.load(args.weights).optimise()  # converts once, for every run below
        test = with_classes(named_split(dataset, source, "test"), dataset.classes, whole.classes)
        peaks = [peak_memory(args.weights, test.paths.tolist(), n, args.memory_size, folder) for n in args.counts]
        rows = [[f"{count:,}", f"{peak / 1e6:.0f}"] for count, peak in zip(args.counts, peaks, strict=True)]
        print_table([f"Pictures, at size {args.memory_size}", "Peak memory (MB)"], rows)

        singles = test.take(range(min(args.side, math.isqrt(len(test))) ** 2))
        large, tile = Records.of([mosaic(singles, folder / "mosaic.png")]), int(singles.sizes.max())
        cases = {
            f"{len(singles)} single pictures": (whole, singles),
            f"Their mosaic, tile={tile}": (Detector.load(args.weights, tile=tile).optimise(), large),
            "Their mosaic, without tiles": (whole, large),
        }
        scores = {
            name: score(records, detector.predict(records.paths.tolist(), CONF, max_det=MAX_DET), whole.classes).map_50
            for name, (detector, records) in cases.items()
        }
    base = max(next(iter(scores.values())), 1e-9)
    print_table(["", "mAP50", "Kept"], [[name, f"{ap:.3f}", f"{ap / base:.0%}"] for name, ap in scores.items()])


if __name__ == "__main__":
    main()
