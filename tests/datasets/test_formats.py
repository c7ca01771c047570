"""Each format's spellings, round trips and damage."""

import json
import random

import numpy as np
import pytest

from detector.datasets import labels
from detector.datasets.formats.coco import coco_document
from detector.datasets.layout.files import MAX_LABEL_BYTES
from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, ROW, boxes_of, coco, read, voc_files, write, xml, yolo_files

YOLO = yolo_files("abc") | {"classes.txt": "cat"}
CLASSES = ["cat", "traffic light", "安全帽"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0\t0.3\t0.3\t0.4\t0.4\r\n\r\n",
        "  0.0  3e-1 +.3 4.0E-01 0.400000 \r",
        "0,0.3,0.3,0.4,0.4",
        "0, 0.3, 0.3, 0.4, 0.4",
        "0 0,3 0,3 0,4 0,4",
        "0;0,3;0,3;0,4;0,4",
        "# made by a script\n0 0.3 0.3 0.4 0.4",
        "0 0.3 0.3 0.4 0.4 0.91\n0 0.3 0.3 0.4 0.4 0.91",
        "0 0.1 0.1 0.5 0.2 0.3 0.5",
        "0 0.1 0.1 0.5 0.2 0.3 0.5 0.91",
        "0 0.3 0.3 0.4 0.4 0.2 0.2 2 0 0 0",
    ],
)
def test_yolo_spellings(tmp_path, text):
    assert boxes_of(read(tmp_path, YOLO | {"a.txt": text}))["a"] == CAT


def test_yolo_keypoints_are_not_a_polygon(tmp_path):
    files = YOLO | {"data.yaml": "names: [cat]\nkpt_shape: [2, 2]", "a.txt": "0 .3 .3 .4 .4 .2 .2 .25 .25"}
    assert boxes_of(read(tmp_path, files))["a"] == CAT


@pytest.mark.parametrize(
    "row",
    [
        "0 0.4 0.3",
        "cat .5 .5 .1 .1",
        "0.5 .5 .5 .1 .1",
        "-1 .5 .5 .1 .1",
        "0 nan .5 .1 .1",
        "0 30 20 10 10",
        ROW[:-1] + " " + ROW,
    ],
)
def test_a_bad_yolo_row_is_skipped_and_named(tmp_path, capsys, row):
    assert boxes_of(read(tmp_path, YOLO | {"a.txt": ROW + row}))["a"] == CAT
    assert "a.txt line 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"{stem}.txt": "0 30 15 40 20" for stem in "abc"}, r"not pixels.*a\.txt"),
        ({"b.txt": "15 .5 .5 .1 .1"}, r"b\.txt line 1 has class 15"),
        ({"classes.txt": "cat\n\ndog"}, "blank"),
        ({"classes.txt": "vélo".encode("cp1252")}, "UTF-8"),
        ({"data.yaml": "nc: 2\nnames: [cat]"}, "states 2 classes"),
        ({"data.yaml": "names: {1: cat}"}, "numbered from 0"),
        ({"data.yaml": "names: [cat"}, "not valid YAML"),
        ({"data.yaml": "names: " + "[" * 600}, "not valid YAML"),
        ({"data.yaml": "names: [[cat]]"}, "names should be"),
        ({"data.yaml": "train: gone\nnames: [cat]"}, "train: gone"),
    ],
)
def test_yolo_refusals(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, YOLO | files)


def test_yaml_builds_no_objects_and_keeps_words(tmp_path):
    config = f"names: [no, on, 1, null]\ndownload: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    assert read(tmp_path, YOLO | {"data.yaml": config}).classes == ("no", "on", "1", "null")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + xml().replace("\n", "\r\n"),
        '\n <?xml version="1.0"?>' + xml(),
        xml().encode("utf-16"),
        xml().replace(">11<", "> 1.1e1\n<").replace(">cat<", ">\n\tcat <"),
        xml(size=None, inside="<difficult/>"),
        xml(size=(0, 0), inside="<difficult>Unspecified</difficult>"),
        xml(inside="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"),
        xml().replace("xmin", "swap").replace("xmax", "xmin").replace("swap", "xmax"),
    ],
)
def test_voc_spellings(tmp_path, capsys, text):
    dataset = read(tmp_path, voc_files("a") | {"a.xml": text})
    assert boxes_of(dataset) == {"a": CAT}
    assert not dataset.splits["train"].ignore.any()
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_not_expanded(tmp_path, capsys, encoding):
    text = '<!DOCTYPE annotation [<!ENTITY e "dog">]>' + xml([("&e;", *BOX)])
    assert boxes_of(read(tmp_path, voc_files("ab") | {"b.xml": text.encode(encoding)})) == {"a": CAT}
    assert "entities" in capsys.readouterr().out


def test_difficult_and_crowd_objects_are_ignored(tmp_path):
    document = coco(["a.jpg"])
    document["annotations"][0]["iscrowd"] = "1"
    for name, content in (("a.xml", xml(inside="<difficult>1</difficult>")), ("set.json", document)):
        assert read(tmp_path / name, {"a.jpg": None, name: content}).splits["train"].ignore.tolist() == [True]


def test_coco_keeps_its_ids_however_they_are_spelt(tmp_path):
    document = coco(["a.jpg"], {"dog": 90, "cat": 17})
    document["images"][0] |= {"id": 139, "width": "100"}
    document["annotations"][0] |= {"image_id": "139", "category_id": 17.0, "bbox": ["10", 5.0, "4e1", 20]}
    dataset = read(tmp_path, {"a.jpg": None, "set.json": "\ufeff" + json.dumps(document)})
    assert (boxes_of(dataset), dataset.splits["train"][0].id) == ({"a": CAT}, 139)
    assert (dataset.classes, dataset.category_ids) == (("cat", "dog"), {"cat": 17, "dog": 90})


def test_coco_classes_are_matched_by_name_and_roboflow_s_root_is_none(tmp_path):
    train, val = coco(["a.jpg"], {"pets": 0, "cat": 1, "dog": 2}), coco(["b.jpg"], {"dog": 1, "cat": 2})
    for category in train["categories"]:
        category["supercategory"] = "pets" if category["id"] else "none"
    dataset = read(tmp_path, {"a.jpg": None, "b.jpg": None, "train.json": train, "val.json": val})
    assert (dataset.classes, boxes_of(dataset)) == (("cat", "dog"), {"a": CAT, "b": CAT})


@pytest.mark.parametrize("change", [{"bbox": [1, 2, float("nan"), 4]}, {"bbox": "1234"}, {"bbox": []}, {"image_id": 7}])
def test_a_bad_coco_annotation_is_skipped_and_named(tmp_path, capsys, change):
    document = coco(["a.jpg"])
    document["annotations"].append(document["annotations"][0] | change)
    assert boxes_of(read(tmp_path, {"a.jpg": None, "set.json": document})) == {"a": CAT}
    assert "set.json" in capsys.readouterr().out


def test_a_coco_polygon_stands_in_for_a_missing_box(tmp_path):
    document = coco(["a.jpg"])
    document["annotations"][0] |= {"bbox": [], "segmentation": [[10, 5, 30, 9, 20, 20], [50, 9, 40, 25, 45, 9]]}
    assert boxes_of(read(tmp_path, {"a.jpg": None, "set.json": document})) == {"a": CAT}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(coco(["a.jpg"]))[:90], "cut short"),
        ("", "cut short"),
        (coco(["a.jpg"]) | {"categories": []}, "category_id 1"),
        (coco(["a.jpg"]) | {"images": [{"id": 1, "file_name": "a.jpg"}] * 2}, "id 1 to several"),
    ],
)
def test_coco_refusals(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"train\.json.*{message}"):
        read(tmp_path, {"a.jpg": None, "train.json": content, "val.json": coco(["a.jpg"])})


def test_limits_are_refused(tmp_path, monkeypatch):
    with (write(tmp_path, YOLO) / "a.txt").open("ab") as file:
        file.truncate(MAX_LABEL_BYTES + 1)
    with pytest.raises(UserError, match=r"a\.txt.*limit"):
        read(tmp_path, {})
    monkeypatch.setattr(labels, "MAX_BOXES", 3)
    with pytest.raises(UserError, match=r"a\.txt.*limit of 3 boxes"):
        read(tmp_path, {"a.txt": ROW * 4})


def random_set(kind, rng):
    """Files in one format, and the boxes that they hold."""
    truth = {
        stem: [
            (rng.choice(CLASSES), x, y, rng.randint(x + 2, 100), rng.randint(y + 2, 50))
            for x, y in zip(rng.sample(range(98), rng.randint(1, 6)), rng.sample(range(48), 6), strict=False)
        ]
        for stem in "abc"
    }
    files = {f"{stem}.jpg": None for stem in truth}
    if kind == "coco":
        ids = dict(zip(CLASSES, rng.sample(range(99), 3), strict=True))
        document = coco({f"{stem}.jpg": boxes for stem, boxes in truth.items()}, ids)
        return files | {"train.json": json.dumps(document, indent=rng.choice([None, 1]))}, truth
    if kind == "voc":
        return files | {f"{stem}.xml": xml(boxes) for stem, boxes in truth.items()}, truth
    form, gap, end = rng.choice(["{}", "{:.6f}", "{:.8e}"]), rng.choice([" ", "\t", "  "]), rng.choice(["\n", "\r\n"])
    for stem, boxes in truth.items():
        rows = [
            (CLASSES.index(n), (a + c) / 200, (b + d) / 100, (c - a) / 100, (d - b) / 50) for n, a, b, c, d in boxes
        ]
        files[f"{stem}.txt"] = end.join(gap.join(map(form.format, row)) for row in rows)
    return files | {"data.yaml": f"train: .\nnames: {CLASSES}"}, truth


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_random_sets_survive_reading_and_conversion(tmp_path, kind):
    for seed in range(15):
        files, truth = random_set(kind, random.Random(seed))
        dataset = read(tmp_path / str(seed), files)
        converted = read(
            tmp_path / f"{seed} as coco", {"train.json": coco_document(dataset, "train", tmp_path / str(seed))}
        )
        assert boxes_of(dataset) == boxes_of(converted) == truth
        assert converted.classes == dataset.classes


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_damage_gives_sound_boxes_or_a_short_error(tmp_path, kind):
    for seed in range(60):
        rng = random.Random(seed)
        files, _ = random_set(kind, rng)
        name = rng.choice(sorted(files))
        content = (write(tmp_path, files) / name).read_bytes()
        at = rng.randrange(len(content))
        junk = rng.choice([b"", b"\0", b"\xff", b"-", b"e999", b'"', b"[", b"<", b"\n", b"null", rng.randbytes(9)])
        try:
            records, message = (
                read(tmp_path, {name: content[:at] + junk + content[at + rng.choice([0, 3, 9999]) :]}).splits["train"],
                "",
            )
        except UserError as error:
            records, message = [], str(error)
        assert len(message.splitlines()) <= 2
        for record in records:
            assert np.all(record.boxes[:, 2:] > record.boxes[:, :2])
            assert np.all((record.boxes >= 0) & (record.boxes <= [record.width, record.height] * 2))
