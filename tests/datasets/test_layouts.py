"""Finding the format, the splits, the classes and each label's image."""

import unicodedata

import pytest

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError
from tests.datasets.sets import CAT, ROW, boxes_of, coco, picture, read, stems_of, voc_files, write, xml, yolo_files

NAMES = {"classes.txt": "cat\n"}
ULTRALYTICS = yolo_files("ab", "images/train/", "labels/train/") | yolo_files("c", "images/val/", "labels/val/")
ROBOFLOW = yolo_files("ab", "train/images/", "train/labels/") | yolo_files("c", "valid/images/", "valid/labels/")


def images(folder, stems):
    return {f"{folder}{stem}.jpg": None for stem in stems}


# Each has a and b in train and c in val.
LAYOUTS = {
    "voc lists": voc_files("abcd", "JPEGImages/", "Annotations/")
    | {"ImageSets/Main/train.txt": "a  1\r\n\r\nb -1 ", "ImageSets/Main/val.txt": "\ufeffc"}
    | {"ImageSets/Main/cat_val.txt": "a 1", "ImageSets/Layout/val.txt": "d 1", "SegmentationClass/a.png": None},
    "voc from CVAT": voc_files(["x/a", "y/b", "x/c"], "JPEGImages/", "Annotations/")
    | {"ImageSets/Main/Train.txt": "x/a\ny/b", "ImageSets/Main/Validation.txt": "x/c", "labelmap.txt": "cat:::"},
    "voc from Roboflow": voc_files("ab", "train/", "train/") | voc_files("c", "valid/", "valid/"),
    "voc, folders of any name": voc_files("ab", "Train/shots/", "Train/boxes/")
    | voc_files("c", "Val/shots/", "Val/boxes/"),
    "voc, one folder of labels": voc_files("ab", "train_images/", "xml/") | voc_files("c", "val_images/", "xml/"),
    "voc, only val is a folder": voc_files("ab") | voc_files("c", "validation/", "validation/"),
    "voc, only val is listed": voc_files("abc") | {"val.txt": "c"},
    "yolo in a folder named train_data": {f"train_data/{name}": file for name, file in (ULTRALYTICS | NAMES).items()},
    "voc with litter": voc_files("ab", "train/", "train/")
    | voc_files("c", "val/", "val/")
    | {"train/._a.jpg": b"\0\5", "__MACOSX/train/a.xml": b"\0", "notes.xml": "<notes/>", "train/a.txt": "a cat"},
    "coco 2017": images("train2017/", "ab")
    | images("val2017/", "c")
    | {"annotations/instances_train2017.json": coco(["a.jpg", "b.jpg"])}
    | {"annotations/instances_val2017.json": coco(["c.jpg"]), "annotations/captions_val2017.json": "{"}
    | {"annotations/person_keypoints_val2017.json": coco(["c.jpg"], {"cat": 9}), "results.json": [{"image_id": 1}]},
    "coco from Roboflow": images("train/", "ab")
    | images("valid/", "c")
    | {"train/_annotations.coco.json": coco(["a.jpg", "b.jpg"]), "valid/_annotations.coco.json": coco(["c.jpg"])},
    "coco, split by script": images("images/", "abc")
    | {"train.json": coco(["a.jpg", "b.jpg"]), "val.json": coco(["c.jpg"]), "all.json": coco(["a.jpg", "c.jpg"])},
    "coco, one file and foreign paths": images("images/train/", "ab")
    | images("images/val/", "c")
    | {"result.json": coco(["images\\train\\a.jpg", "/home/x/set/images/train/b.jpg", "../val/c.jpg"])},
    "coco, val inside train's folder": images("train/", "abc")
    | {"annotations/train.json": coco(["a.jpg", "b.jpg"]), "annotations/val.json": coco(["c.jpg"])},
    "yolo without a config": ULTRALYTICS | NAMES | {"previews/z.jpg": None, "notes.json": {"categories": []}},
    "yolo, stale path": ULTRALYTICS
    | {"pets.yml": "path: C:\\sets\\pets\ntrain: images/train\nval: images\\val\ntest:\nnames:\n  0: cat"},
    "yolo, stale splits": ROBOFLOW | {"data.yaml": "train: /x/y/train/images\nval: /x/y/valid/images\nnames: [cat]"},
    "yolo from Roboflow": ROBOFLOW
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['cat']"},
    "yolo, nested once more": {f"pets/{name}": content for name, content in ROBOFLOW.items()}
    | {"data.yaml": "path: ../datasets/pets\ntrain: train\nval: valid\nnames: [cat]"},
    "yolo, several folders": yolo_files(["1/a", "2/b", "3/c"], "images/", "labels/")
    | {"data.yaml": "train: [images/1, images/2]\nval: images/3\nnames: [cat]"},
    "yolo lists": yolo_files("abcd", "images/", "labels/")
    | {"t.txt": "./images/a.jpg\r\nD:\\x\\images\\b.JPG", "v.txt": "c.jpg"}
    | {"data.yaml": "train: t.txt\nval: v.txt\nnames: [cat]"},
    "yolo with old labels": ULTRALYTICS | NAMES | {"old/a.txt": "0 .5 .5 1 1"},
    "yolo with a copy of its images": yolo_files(["train/a", "train/b", "val/c"], "images/", "labels/")
    | images("JPEGImages/", ["train/a", "train/b", "val/c"])
    | NAMES,
    "yolo with a copy and a config": ULTRALYTICS
    | images("JPEGImages/", ["train/a", "train/b", "val/c"])
    | {"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"},
    "darknet": yolo_files("ab", "obj_train_data/", "obj_train_data/")
    | yolo_files("c", "obj_valid_data/", "obj_valid_data/")
    | {"train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg", "test.txt": "data/obj_valid_data/c.jpg"}
    | {
        "obj.names": "cat",
        "obj.data": "classes = 1\ntrain = data/train.txt\nvalid=data/test.txt\nnames=data/obj.names",
    },
    "darknet from Roboflow": yolo_files("ab", "train/", "train/")
    | yolo_files("c", "valid/", "valid/")
    | {"train/_darknet.labels": "cat", "valid/_darknet.labels": "cat", "README.roboflow.txt": "3 images"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_needs_only_its_root_and_is_left_untouched(tmp_path, layout):
    root = write(tmp_path / "my tëst [set]", LAYOUTS[layout])
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    dataset = read_dataset(DataSource(root))
    assert stems_of(dataset) == {"train": "ab", "val": "c"}
    assert boxes_of(dataset) == dict.fromkeys("abc", CAT)
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_a_devkit_joins_its_years_and_tests_on_2007(tmp_path, capsys):
    files = {}
    for year, stems in (("VOC2007", "abc"), ("VOC2012", "def")):
        files |= voc_files(stems, f"{year}/JPEGImages/", f"{year}/Annotations/")
        lists = {"train": stems[0], "val": stems[1], "trainval": "\n".join(stems[:2]), "test": stems[2]}
        files |= {f"{year}/ImageSets/Main/{split}.txt": text for split, text in lists.items()}
    assert stems_of(read(tmp_path, files)) == {"train": "ad", "val": "be", "trainval": "abde", "test": "c"}
    assert "2007 and 2012" in capsys.readouterr().out


def test_two_formats_are_refused_until_one_is_chosen(tmp_path):
    files = voc_files("ab") | yolo_files("a", "", "labels/") | NAMES
    with pytest.raises(UserError, match=r"data\.format=voc or data\.format=yolo"):
        read(tmp_path, files)
    assert boxes_of(read(tmp_path, files, format="voc")) == {"a": CAT, "b": CAT}
    assert boxes_of(read(tmp_path, files, format="yolo")) == {"a": CAT, "b": []}


def test_rival_coco_files_are_refused_until_one_is_chosen(tmp_path):
    files = images("", "a") | {"first.json": coco(["a.jpg"]), "second.json": coco({"a.jpg": [("cat", 0, 0, 9, 9)]})}
    with pytest.raises(UserError, match=r"first\.json and .*second\.json.*data\.train="):
        read(tmp_path, files)
    assert boxes_of(read(tmp_path, files, train=tmp_path / "first.json")) == {"a": CAT}


def test_a_given_val_split_leaves_an_unsplit_set(tmp_path):
    files = voc_files(["day/a", "day/b", "night/c"])
    assert stems_of(read(tmp_path, files, val=tmp_path / "night")) == {"train": "ab", "val": "c"}


@pytest.mark.parametrize(
    ("layout", "train", "val"),
    [
        ("yolo from Roboflow", "train/images", "valid/images"),
        ("yolo without a config", "images/train", "images/val"),
        ("yolo lists", "t.txt", "v.txt"),
        ("voc lists", "ImageSets/Main/train.txt", "ImageSets/Main/val.txt"),
        ("coco 2017", "annotations/instances_train2017.json", "annotations/instances_val2017.json"),
        ("coco from Roboflow", "train", "valid/_annotations.coco.json"),
    ],
)
def test_split_paths_need_no_root(tmp_path, layout, train, val):
    write(tmp_path, LAYOUTS[layout])
    dataset = read_dataset(DataSource(train=tmp_path / train, val=tmp_path / val))
    assert stems_of(dataset) == {"train": "ab", "val": "c"}
    assert boxes_of(dataset) == dict.fromkeys("abc", CAT)


def test_a_config_may_lie_apart_from_its_data(tmp_path):
    config = f"path: {tmp_path / 'elsewhere'}\ntrain: images/train\nval: images/val\nnames: [cat]"
    write(tmp_path / "elsewhere", ULTRALYTICS)
    write(tmp_path, {"configs/pets.yaml": config, "configs/other.yaml": "names: [dog]"})
    assert boxes_of(read_dataset(DataSource(tmp_path / "configs/pets.yaml"))) == dict.fromkeys("abc", CAT)
    with pytest.raises(UserError, match="both describe"):
        read_dataset(DataSource(tmp_path / "configs"))


def test_one_split_as_the_root_finds_the_names_above_it(tmp_path):
    write(tmp_path, LAYOUTS["yolo from Roboflow"])
    assert boxes_of(read_dataset(DataSource(tmp_path / "valid"))) == {"c": CAT}


def test_a_missing_val_folder_does_not_become_the_whole_set(tmp_path):
    config = {"data.yaml": "train: images\nval: ../valid/images\nnames: [cat]"}
    assert stems_of(read(tmp_path, yolo_files("ab", "images/", "labels/") | config)) == {"train": "ab"}


def test_labels_never_move_to_a_namesake_in_another_split(tmp_path, capsys):
    files = ULTRALYTICS | NAMES | {"images/train/d.jpg": None, "labels/val/d.txt": ROW}
    assert boxes_of(read(tmp_path, files))["d"] == []
    assert "d.txt" in capsys.readouterr().out


@pytest.mark.parametrize(("others", "expected"), [({"x/b.jpg": None}, {"a": CAT, "c": CAT}), ({}, {"c": CAT})])
def test_a_missing_image_s_boxes_never_join_a_namesake_s(tmp_path, capsys, others, expected):
    document = coco({"a.jpg": CAT, "c.jpg": CAT, "x/a.jpg": [("cat", 0, 0, 9, 9)]})
    assert boxes_of(read(tmp_path, images("", "ac") | others | {"set.json": document})) == expected
    assert "x/a.jpg" in capsys.readouterr().out


def test_namesakes_keep_their_own_labels_and_get_their_own_ids(tmp_path):
    files = voc_files(["x/1", "y/1"], "images/", "annotations/") | {"annotations/y/1.xml": xml([("dog", 0, 0, 9, 9)])}
    dataset = read(tmp_path, files)
    found = [(record.id, dataset.classes[record.labels[0]]) for record in dataset.splits["train"]]
    assert found == [("images/x/1.jpg", "cat"), ("images/y/1.jpg", "dog")]


def test_an_xml_file_s_own_name_counts_before_its_filename_tag(tmp_path, capsys):
    def naming(file, name):
        return xml([(name, 0, 0, 9, 9)], head=f"<filename>{file}</filename>")

    files = images("", "abc") | {"c.png": picture(kind="PNG")}
    files |= {"a.xml": naming("b.jpg", "A"), "renamed.xml": naming("b", "B"), "c.xml": naming("c.png", "C")}
    dataset = read(tmp_path, files | {"copy.xml": naming("a.jpg", "D")})
    found = {record.path.name: dataset.classes[record.labels[0]] for record in dataset.splits["train"]}
    assert found == {"a.jpg": "A", "b.jpg": "B", "c.png": "C"}
    assert "copy.xml" in capsys.readouterr().out


def test_file_names_match_as_they_did_on_windows_and_macos(tmp_path):
    names = ["A.JPG", "at 10.15.png", "twice.jpg.jpg", unicodedata.normalize("NFD", "café.jpeg"), "full.jpg"]
    labels = ["a.xml", "at 10.15.XML", "twice.jpg.xml", "café.xml", "full.jpg.xml"]
    dataset = read(tmp_path, dict.fromkeys(names) | dict.fromkeys(labels, xml()))
    assert {record.path.name for record in dataset.splits["train"]} == {*names}


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, voc_files("a", "store/", "store/") | voc_files("b", "set/", "set/"))
    (tmp_path / "set/more").symlink_to(tmp_path / "store")
    (tmp_path / "store/back").symlink_to(tmp_path / "set")
    assert boxes_of(read_dataset(DataSource(tmp_path / "set"))) == {"a": CAT, "b": CAT}


def test_each_folder_s_class_list_is_matched_by_name(tmp_path):
    lists = {"labels/train/classes.txt": "cat\ndog\n\n", "labels/val/classes.txt": "dog\r\ncat"}
    found = boxes_of(read(tmp_path, ULTRALYTICS | lists))
    assert (found["a"][0][0], found["c"][0][0]) == ("cat", "dog")


def test_classes_without_names_are_numbered_and_can_be_named(tmp_path):
    files = yolo_files("a") | {"a.txt": "2 .3 .3 .4 .4"}
    assert read(tmp_path, files).classes == ("0", "1", "2")
    assert read(tmp_path, files, names="[no, on, 007]").classes == ("no", "on", "007")


def test_only_skips_splits_but_keeps_the_classes(tmp_path):
    files = voc_files(["train/a", "val/b", "test/c"]) | {"train/a.xml": xml([("ant", 0, 0, 9, 9)])}
    source = DataSource(write(tmp_path, files))
    assert stems_of(read_dataset(source, only={"val"})) == {"train": "a", "val": "b"}
    tested = read_dataset(source, only={"test"})
    assert (stems_of(tested), tested.classes) == ({"test": "c"}, ("ant", "cat"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": None}, "holds no labels"),
        ({"set.tar": b""}, r"Unpack .*set\.tar"),
        ({"a.jpg": None, "README.txt": "a" * 99, "marks.jsonl": '{"picture": "a.jpg"}'}, r"marks\.jsonl is not in a"),
        ({"a.jpg": None, "a.json": [{"image": "a.jpg", "annotations": [{"coordinates": {}}]}]}, r"a\.json is not in a"),
        ({"a.xml": xml()}, r"no VOC labels for its images \(0\)"),
        (voc_files("a") | {"labels/a.xml": xml([])}, r"both label a\.jpg"),
    ],
)
def test_a_folder_that_is_no_data_set_says_why(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize("train", ["[{a}/train/images, {b}/train/images]", "all.txt"])
def test_absolute_paths_into_another_set_are_followed(tmp_path, train):
    a, b = write(tmp_path / "a", ROBOFLOW), write(tmp_path / "b", yolo_files("az", "train/images/", "train/labels/"))
    listed = [a / "train/images/a.jpg", a / "train/images/b.jpg", b / "train/images/a.jpg", b / "train/images/z.jpg"]
    files = {"data.yaml": f"train: {train.format(a=a, b=b)}\nnames: [cat]", "all.txt": "\n".join(map(str, listed))}
    records = read(a, files).splits["train"]
    assert [(record.path, len(record.boxes)) for record in records] == [(path, 1) for path in listed]


def test_a_copied_set_reads_its_own_images_and_says_so(tmp_path, capsys):
    files = ROBOFLOW | {"data.yaml": f"train: {tmp_path}/old/train/images\nnames: [cat]"}
    write(tmp_path / "old", files)
    assert read(tmp_path / "new", files).splits["train"][0].path == tmp_path / "new/train/images/a.jpg"
    assert "in place of" in capsys.readouterr().out


def test_a_picture_named_like_a_split_does_not_hide_its_list(tmp_path):
    files = voc_files("1234567", "JPEGImages/", "Annotations/") | {"demo/test.jpg": None}
    assert stems_of(read(tmp_path, files | {"ImageSets/Main/test.txt": "1\n2\n3\n4\n5"})) == {
        "train": "67",
        "test": "12345",
    }


def test_labels_are_found_for_images_deep_in_a_set_elsewhere(tmp_path):
    write(tmp_path / "set", yolo_files(["day/a", "day/b", "extra/night/c"], "images/", "labels/"))
    config = f"path: {tmp_path / 'set'}\ntrain: [images/day, images/extra/night]\nnames: [cat]"
    assert boxes_of(read(tmp_path / "project", {"data.yaml": config})) == dict.fromkeys("abc", CAT)


@pytest.mark.parametrize(("shape", "points"), [("kpt_shape: [2, 2]", ".2 .2 .25 .25"), ("", "0 0 0 0 0 0")])
def test_keypoints_are_no_polygon_in_a_split_read_alone(tmp_path, shape, points):
    write(tmp_path, ROBOFLOW | {"data.yaml": f"names: [cat]\n{shape}", "valid/labels/c.txt": f"{ROW[:-1]} {points}"})
    assert boxes_of(read_dataset(DataSource(tmp_path / "valid"))) == {"c": CAT}


@pytest.mark.parametrize("test", ["field", "field/images"])
def test_a_split_from_another_set_is_named_by_its_own_config(tmp_path, test):
    write(tmp_path / "field", yolo_files("z", "images/", "labels/") | {"data.yaml": "names: [dog, cat]"})
    found = boxes_of(read(tmp_path / "sets/pets", ROBOFLOW | {"data.yaml": "names: [cat, dog]"}, test=tmp_path / test))
    assert (found["a"][0][0], found["z"][0][0]) == ("cat", "dog")


def test_a_folder_of_old_labels_gives_a_background_no_boxes(tmp_path):
    files = yolo_files("ab", "images/", "labels/") | NAMES | {"images/x.jpg": None, "old/a.txt": ROW, "old/x.txt": ROW}
    assert boxes_of(read(tmp_path, files))["x"] == []
