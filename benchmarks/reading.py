"""Time reading a labelled set in each format, and `inspect`'s tables against importing Lightning.

    python benchmarks/reading.py
    python benchmarks/reading.py --formats yolo --peers .peers/bin/python

The sets are 640x480 JPEGs with seven boxes each, in the page cache. Each read is a fresh process, and its time and
memory leave out the imports. With --peers, Ultralytics' first scan of the YOLO set is timed too.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
from PIL import ExifTags, Image
from shared import print_table, scratch

WIDTH, HEIGHT, BOXES, CLASSES = 640, 480, 7, "abc"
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
    imports="from detector.datasets.reading import read_dataset; from detector.datasets.source import DataSource\n"
    "from detector.datasets.formats import all_formats; all_formats()",
    read="boxes = len(read_dataset(DataSource(root)).splits['train'].boxes)",
)
ULTRALYTICS = MEASURE.format(
    imports="from ultralytics import settings; settings.update(sync=False); from ultralytics.data import YOLODataset",
    read="data = YOLODataset(str(root / 'images/train'), data=dict(names=dict(enumerate('abc'))), augment=False)\n"
    "boxes = sum(len(label['cls']) for label in data.labels)",
)
Scenes = Iterable[tuple[int, list[tuple[str, int, int, int, int]]]]  # an image's number, and class, x1, y1, x2, y2 rows


def write_images(root: Path, count: int, exif: bool) -> None:
    rng, tags = np.random.default_rng(0), Image.Exif()
    tags.update({ExifTags.Base.Make: "Camera", ExifTags.Base.Orientation: 1})
    picture = Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8)).resize((WIDTH, HEIGHT))
    (root / "images/train").mkdir(parents=True)
    for number in range(count):
        path = root / f"images/train/{number}.jpg"
        if number % LINKS:
            path.hardlink_to(path.with_stem(str(number - number % LINKS)))
        else:
            picture.save(path, exif=tags if exif else b"")


def scenes(count: int) -> Scenes:
    """Labels are made and written one image at a time, as a child process inherits this one's peak memory."""
    for number in range(count):
        x, y = 10 + number % 100, 10 + number % 70
        yield number, [(CLASSES[n % 3], x + 60 * n, y + 40 * n, x + 60 * n + 90, y + 40 * n + 70) for n in range(BOXES)]


def write_yolo(folder: Path, labels: Scenes) -> None:
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for number, boxes in labels:
        rows = (
            f"{CLASSES.index(name)} {(x1 + x2) / 2 / WIDTH:.6f} {(y1 + y2) / 2 / HEIGHT:.6f} "
            f"{(x2 - x1) / WIDTH:.6f} {(y2 - y1) / HEIGHT:.6f}\n"
            for name, x1, y1, x2, y2 in boxes
        )
        (folder / f"{number}.txt").write_text("".join(rows))


def write_voc(folder: Path, labels: Scenes) -> None:
    form = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    for number, boxes in labels:
        objects = "".join(form.format(*box) for box in boxes)
        (folder / f"{number}.xml").write_text(f"<annotation>{size}{objects}</annotation>")


def write_labelme(folder: Path, labels: Scenes) -> None:
    for number, boxes in labels:
        shapes = [{"label": box[0], "points": [box[1:3], box[3:]], "shape_type": "rectangle"} for box in boxes]
        document = {"shapes": shapes, "imagePath": f"{number}.jpg", "imageWidth": WIDTH, "imageHeight": HEIGHT}
        (folder / f"{number}.json").write_text(json.dumps(document))


def write_coco(folder: Path, labels: Scenes) -> None:
    images = []

    def annotations() -> Iterator[str]:
        for number, boxes in labels:
            images.append(number)
            for name, x1, y1, x2, y2 in boxes:
                bbox = [x1, y1, x2 - x1, y2 - y1]
                yield f'{{"image_id": {number}, "category_id": {CLASSES.index(name)}, "bbox": {bbox}}}'

    with open(folder / "instances.json", "w") as file:
        file.write(f'{{"categories": {json.dumps([{"id": n, "name": c} for n, c in enumerate(CLASSES)])}')
        file.write(', "annotations": ')
        file.writelines(json_list(annotations()))
        file.write(', "images": ')
        entries = ({"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in images)
        file.writelines([*json_list(map(json.dumps, entries)), "}"])


def write_label_studio(folder: Path, labels: Scenes) -> None:
    def task(number: int, boxes: list) -> str:
        values = (
            {"x": x1 / 6.4, "y": y1 / 4.8, "width": (x2 - x1) / 6.4, "height": (y2 - y1) / 4.8, "rectanglelabels": [c]}
            for c, x1, y1, x2, y2 in boxes
        )
        results = [{"value": value, "original_width": WIDTH, "original_height": HEIGHT} for value in values]
        data = {"image": f"/data/upload/1/{number}.jpg"}
        return json.dumps({"id": number, "annotations": [{"result": results}], "data": data})

    with open(folder / "project.json", "w") as file:
        file.writelines(json_list(task(*scene) for scene in labels))


def write_cvat(folder: Path, labels: Scenes) -> None:
    with open(folder / "annotations.xml", "w") as file:
        file.write("<annotations>")
        for number, boxes in labels:
            shapes = "".join('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*box) for box in boxes)
            file.write(f'<image name="{number}.jpg" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>')
        file.write("</annotations>")


def write_csv(folder: Path, labels: Scenes) -> None:
    with open(folder / "boxes.csv", "w") as file:
        file.write("filename,class,xmin,ymin,xmax,ymax\n")
        file.writelines("{}.jpg,{},{},{},{},{}\n".format(number, *box) for number, boxes in labels for box in boxes)


def json_list(items: Iterable[str]) -> Iterator[str]:
    yield "["
    for at, item in enumerate(items):
        yield f",{item}" if at else item
    yield "]"


WRITERS = {
    "yolo": write_yolo,
    "voc": write_voc,
    "coco": write_coco,
    "labelme": write_labelme,
    "cvat": write_cvat,
    "label_studio": write_label_studio,
    "csv": write_csv,
}


def write_labels(root: Path, format_name: str, count: int) -> None:
    """Replace the set's labels."""
    shutil.rmtree(root / "labels", ignore_errors=True)
    (root / "labels/train").mkdir(parents=True)
    WRITERS[format_name](root / "labels/train", scenes(count))


def read_once(python: str, script: str, root: Path, count: int) -> list[float]:
    """Read the set in a new process, and return the seconds, CPU seconds and megabytes that it took."""
    (root / "labels/train.cache").unlink(missing_ok=True)
    run = subprocess.run([python, "-c", script, root], capture_output=True, text=True)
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
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--images", type=int, nargs=2, default=[10_000, 100_000], help="the small and the large set")
    parser.add_argument("--repeats", type=int, default=1, help="the tables give medians")
    parser.add_argument("--exif", action="store_true", help="give every image EXIF data, as cameras do")
    args = parser.parse_args()

    with scratch() as folder:
        root, figures = folder / "set", {}
        for count in args.images:
            write_images(root, count, args.exif)
            for name in args.formats:
                write_labels(root, name, count)
                readers = {name: (sys.executable, OURS)}
                if args.peers and name == "yolo":
                    readers["yolo, by Ultralytics"] = (args.peers, ULTRALYTICS)
                for title, reader in readers.items():
                    runs = [read_once(*reader, root, count) for _ in range(args.repeats)]
                    figures.setdefault(title, []).append(np.median(runs, axis=0))
            shutil.rmtree(root)
        cell = "{:.1f} s ({:.1f} s of CPU), {:.0f} MB".format
        rows = [
            (title, cell(*small), cell(*large), "{1:.1f}x, {2:.1f}x".format(*large / small))
            for title, (small, large) in figures.items()
        ]
        print_table(["Format", *(f"{count:,} images" for count in args.images), "Growth in CPU time, memory"], rows)

        write_images(root, 200, args.exif)
        write_labels(root, "yolo", 200)
        inspect = ["-m", "detector", "inspect", f"data.root={root}", "pictures=0"]
        tables, lightning = [], []
        for repeat in range(args.repeats):
            tables.append(seconds_until("mean IoU", *inspect, f"out={folder}/{repeat}"))
            lightning.append(seconds_until("imported", "-c", "import lightning; print('imported')"))
        rows = [
            ("`inspect`'s tables, on 200 images", median(tables)),
            ("the end of `import lightning`", median(lightning)),
        ]
        print_table(["From starting Python to", "Seconds"], [(what, f"{seconds:.2f}") for what, seconds in rows])


if __name__ == "__main__":
    main()
