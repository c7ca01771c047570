"""Draw a data set of shapes, train on it from random weights, and detect shapes in new pictures."""

from pathlib import Path

from detector.commands.main import main
from detector.datasets.shapes import write_shapes
from detector.files import new_folder

if __name__ == "__main__":
    out = new_folder(None, "demo")
    write_shapes(data := Path(out, "shapes"), {"train": 600, "val": 100, "test": 12})
    main(["train", "+experiment=demo", f"data.root={data}", f"out={out / 'train'}"])
    main(["predict", f"weights={out / 'train/best.ckpt'}", f"source={data / 'images/test'}", f"out={out / 'pictures'}"])
