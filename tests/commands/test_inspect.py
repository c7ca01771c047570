import json
import re
import shlex
import subprocess
import sys

import pytest

from detector.commands.main import main
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from tests.datasets.sets import BOX, CAT, boxes_of, picture, stems_of, voc_files, write, xml

FILES = voc_files(["train/a", "train/b", "val/c"]) | {
    "train/b.jpg": picture(shade=200),
    "train/b.xml": xml([("[bold]ant", 5, 5, 7, 7), ("cat", *BOX)]),
    "val/gone.xml": xml(),
}


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "mes données [v=1]", FILES)


def test_tables_problems_pictures_and_annotations(root, tmp_path, capsys):
    main(["inspect", f"data.root={root}", f"out={tmp_path / 'out'}", "size=[64,96]", "pictures=2"])
    printed, out = capsys.readouterr().out, tmp_path / "out"
    assert re.search(r"train +2 +0 +3 +0 +1 +100x50", printed)
    assert re.search(r"\[bold\]ant +1 +0", printed)
    assert "mean IoU" in printed
    assert (out / "problems.txt").read_text().splitlines() == [
        "val/gone.xml: Image not found",
        "train/a.jpg = val/c.jpg: Identical images shared between train and val",
    ]
    assert {path.stem for path in out.glob("*.jpg")} == {"labelled_train", "labelled_val", "augmented"}
    val = json.loads((out / "annotations/val.json").read_text())
    assert [image["file_name"] for image in val["images"]] == ["val/c.jpg"]
    assert val["annotations"] == [
        {"id": 1, "image_id": 1, "category_id": 2, "bbox": [10, 5, 40, 20], "area": 800, "iscrowd": 0}
    ]


def test_earlier_results_are_not_read_as_labels(root):
    for name in ("first", "second"):
        main(["inspect", f"data.root={root}", f"out={root / name}", "pictures=0"])
    assert (root / "first/annotations/train.json").read_text() == (root / "second/annotations/train.json").read_text()


@pytest.mark.parametrize("labels", [None, "yolo", "coco", "labelme"])
def test_a_conversion_inside_the_set_is_read_where_it_lies_even_after_a_move(root, tmp_path, labels):
    expected = boxes_of(read_dataset(DataSource(root)))
    main(["inspect", f"data.root={root}", f"out={root / 'converted'}", f"labels={labels or 'null'}", "pictures=0"])
    moved = root.rename(tmp_path / "moved")
    for source in (DataSource(moved / "converted"), DataSource(moved, format=labels or "coco"), DataSource(moved)):
        dataset = read_dataset(source)
        assert (boxes_of(dataset), stems_of(dataset)) == (expected, {"train": "ab", "val": "c"})


def test_the_printed_renaming_mends_the_names_of_joined_sets(tmp_path, capsys):
    names = {"a": "vélo tout-terrain", "b": "vélo tout-terrain", "c": "Velo tout terrain", "d": "cats"}
    old = write(tmp_path / "old, 1", voc_files(names) | {f"{s}.xml": xml([(n, *BOX)]) for s, n in names.items()})
    new = write(tmp_path / "nëw", voc_files("ef"))
    arguments = ["inspect", f"data.root=['{old}',{new}]", "pictures=0", "labels=voc"]
    main([*arguments, f"out={tmp_path / 'first'}"])
    [renaming] = shlex.split(re.search(r"'\+data.rename=.*}'", capsys.readouterr().out)[0])
    main([*arguments, renaming, "data.classes=[cat,vélo tout-terrain]", f"out={tmp_path / 'second'}"])
    assert "probably one class" not in capsys.readouterr().out
    bicycle = [("vélo tout-terrain", *BOX)]
    expected = dict.fromkeys("abc", bicycle) | dict.fromkeys("def", CAT)
    assert boxes_of(read_dataset(DataSource(tmp_path / "second"))) == expected


def test_the_tables_need_no_heavy_library(root, tmp_path):
    script = (
        "import sys; from detector.commands.main import main; main(sys.argv[1:]);"
        "sys.exit(' '.join({'torch', 'lightning', 'albumentations', 'cv2', 'matplotlib'} & {*sys.modules}) or 0)"
    )
    arguments = ["inspect", f"data.root={root}", f"out={tmp_path / 'out'}", "pictures=0"]
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "data.root=FOLDER"),
        (["data.root=gone"], "does not exist"),
        (["data.root=~nobody-here"], "~nobody-here"),
        (["data.root=train", "data.val=~nobody-here"], "~nobody-here"),
        (["data.root=."], "inside the data set"),
        (["data.root=train", "data.format=cocoa"], "Did you mean coco"),
        (["data.root=train", "labels=csv"], "labels cannot be csv"),
    ],
)
def test_mistakes_end_in_a_message_and_write_nothing(root, monkeypatch, arguments, message):
    monkeypatch.chdir(root)
    with pytest.raises(SystemExit, match=message):
        main(["inspect", *arguments])
    assert not (root / "runs").exists()
