"""Sets as labelling tools and converters leave them."""

import math
import random

import pytest

from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, ROW, boxes_of, coco, read, stems_of, voc_files, xml, yolo_files

NAMES = {"classes.txt": "cat\n"}
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


def notes(**ids):
    return {"notes.json": {"categories": [{"id": id_, "name": name} for name, id_ in ids.items()]}}


@pytest.mark.parametrize(
    ("files", "number"),
    [
        (notes(dog=1, cat=0) | {"classes.txt": "dog\ncat"}, 0),
        (notes(cat=70, dog=0) | {"classes.txt": "cat\ndog"}, 70),
        (notes(kat=1, dog=0) | {"classes.txt": "cat\ndog"}, 1),
        (notes(dog=0) | {"classes.txt": "dog\ncat"}, 1),
        (notes(cat=1, dog=0), 1),
    ],
)
def test_label_studio_s_notes_number_the_classes(tmp_path, files, number):
    dataset = read(tmp_path, files | {"images/a.jpg": None, "labels/a.txt": f"{number} .3 .3 .4 .4"})
    assert (boxes_of(dataset), sorted(dataset.classes)) == ({"a": CAT}, ["cat", "dog"])


def test_a_config_that_contradicts_the_notes_is_refused_until_one_is_chosen(tmp_path):
    files = yolo_files("a") | notes(dog=1, cat=0) | {"data.yaml": "names: [dog, cat]"}
    with pytest.raises(UserError, match=r"data\.yaml and .*notes\.json"):
        read(tmp_path, files)
    assert boxes_of(read(tmp_path, files, names=str(tmp_path / "notes.json"))) == {"a": CAT}


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("écran 1", "%C3%A9cran%201"),
        ("back%20yard", "back yard"),
        ("pet", "9f3e77a1-pet"),
        ("pet", "0a1b2c3d__9f3e77a1-pet"),
        ("9f3e77a1-pet", "pet"),
        ("my dog (2)", "9f3e77a1-my_dog_2"),
        ("pet", "photos%5Cpet"),
        ("pet", "_d=pet"),
    ],
)
def test_names_that_an_upload_changed_find_their_images(tmp_path, kind, image, label):
    labels = {
        "yolo": {f"labels/{label}.txt": ROW} | NAMES,
        "voc": {f"labels/{label}.xml": xml()},
        "coco": {"result.json": coco([f"images/{label}.jpg"])},
    }
    assert boxes_of(read(tmp_path, {f"images/{image}.jpg": None} | labels[kind])) == {image: CAT}


def test_another_upload_of_the_same_name_is_another_image(tmp_path):
    files = yolo_files("ab") | NAMES | {"11111111-pet.jpg": None, "22222222-pet.txt": ROW}
    assert boxes_of(read(tmp_path, files))["11111111-pet"] == []


def test_cvat_s_rotation_gives_the_extent_of_the_turned_box(tmp_path):
    document = coco({"a.jpg": [("cat", 30, 20, 70, 30)]})
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": 90.0}
    attribute = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    for name, content in (("set.json", document), ("a.xml", xml([("cat", 30, 20, 70, 30)], inside=attribute))):
        assert boxes_of(read(tmp_path / name, {"a.jpg": None, name: content})) == {"a": [("cat", 45, 5, 55, 45)]}


def scattered_boxes(seed, central):
    """Twelve boxes as x, y, width and height in fractions. Central ones look most like polygons."""
    rng = random.Random(seed)
    if central:
        return [[rng.uniform(0.45, 0.55) for _ in range(4)] for _ in range(12)]
    return [[*(rng.uniform(0.2, 0.8) for _ in "xy"), *(rng.uniform(0.05, 0.3) for _ in "wh")] for _ in range(12)]


def assert_boxes_read(root, rows, boxes):
    dataset = read(root, NAMES | {"a.jpg": None, "a.txt": "\n".join(" ".join(map(str, [0, *row])) for row in rows)})
    expected = [[100 * (x - w / 2), 50 * (y - h / 2), 100 * (x + w / 2), 50 * (y + h / 2)] for x, y, w, h in boxes]
    assert dataset.splits["train"].boxes.tolist() == [pytest.approx(box, abs=0.01) for box in expected]


FACE = [(-0.2, -0.15), (0.2, -0.15), (0, 0.05), (-0.15, 0.25), (0.15, 0.25)]
PLATE = [(-0.5, -0.5), (0.5, -0.45), (0.5, 0.5), (-0.5, 0.45)]


@pytest.mark.parametrize(
    ("spots", "after_each", "central"),
    [
        (FACE, [], False),
        (FACE, [], True),
        (FACE, [1], False),
        (FACE, [0.87], True),
        (PLATE, [], False),
        (PLATE, [], True),
        (FACE[:1], [], False),
        (FACE[:3], [], False),
    ],
)
def test_a_box_followed_by_landmarks_is_no_polygon(tmp_path, spots, after_each, central):
    for seed in range(5):
        boxes = scattered_boxes(seed, central)
        rows = [
            [x, y, w, h, *(n for u, v in spots for n in (x + u * w, y + v * h, *after_each))] for x, y, w, h in boxes
        ]
        rows[0][4:] = [-1] * len(rows[0][4:])
        assert_boxes_read(tmp_path, rows, boxes)


@pytest.mark.parametrize("central", [False, True])
@pytest.mark.parametrize("vertices", [4, 8, 12])
def test_polygons_of_one_length_stay_polygons(tmp_path, vertices, central):
    for seed in range(5):
        boxes = [[x, y, w / 3, h / 3] for x, y, w, h in scattered_boxes(seed, central)]
        angles = [2 * math.pi * (seed + step) / vertices for step in range(vertices)]
        rows = [[n for a in angles for n in (x + w * math.cos(a) / 2, y + h * math.sin(a) / 2)] for x, y, w, h in boxes]
        assert_boxes_read(tmp_path, rows, boxes)


@pytest.mark.parametrize("folder", ["annotations", "images/Label", "original"])
@pytest.mark.parametrize("row", ["10,5,40,20,1,1,0,0", "cat 10 5 50 25", "Cat 0.0 0 -1.5 10 5 50 25 1.5 1.6 3.9"])
def test_the_text_files_that_yolo_labels_were_made_from_are_passed_over(tmp_path, capsys, folder, row):
    sources = {f"{folder}/{stem}.txt": row for stem in "abc"}
    files = yolo_files("ab", "images/", "labels/") | NAMES | {"images/c.jpg": None} | sources
    assert boxes_of(read(tmp_path, files)) == {"a": CAT, "b": CAT, "c": []}
    assert "Warning" not in capsys.readouterr().out


def test_a_split_in_pixels_is_not_taken_for_leftovers(tmp_path):
    files = yolo_files(["train/a", "train/b", "val/a", "val/b", "val/c"]) | NAMES
    with pytest.raises(UserError, match="not pixels"):
        read(tmp_path, files | {f"val/{stem}.txt": "0 30 15 40 20" for stem in "abc"})


def test_two_formats_that_agree_are_read(tmp_path):
    files = voc_files("ab") | yolo_files("ab", "", "labels/") | {"set.json": coco(["a.jpg"])}
    assert boxes_of(read(tmp_path, files)) == {"a": CAT, "b": CAT}
    assert boxes_of(read(tmp_path, NAMES)) == {"a": CAT, "b": CAT}
    with pytest.raises(UserError, match=r"differ on b\.jpg"):
        read(tmp_path, {"b.xml": xml([("dog", *BOX)])})


@pytest.mark.parametrize(
    "labelled", [yolo_files("ab") | NAMES, voc_files("ab"), voc_files("ab") | {"train.txt": "a\nb"}]
)
def test_heic_originals_are_neither_rivals_nor_backgrounds(tmp_path, capsys, labelled):
    dataset = read(tmp_path, labelled | dict.fromkeys(["a.HEIC", "b.heic", "IMG_7.HEIC", "IMG_8.HEIC"], HEIC))
    assert [record.path.name for record in dataset.splits["train"]] == ["a.jpg", "b.jpg"]
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["beakers", "test_tubes", "flasks"], {"train": "acb"}),
        (["TestTubes", "training_shoes", "valid_tickets"], {"train": "abc"}),
        (["valves", "validators", "contests"], {"train": "cba"}),
        (["bus", "train_station", "crash test dummies"], {"train": "acb"}),
        (["masks", "pregnancy_test", "toy_train"], {"train": "abc"}),
        (["test_tubes"], {"train": "a"}),
        (["test_tubes", "tubes"], {"train": "ab"}),
        (["train/beakers", "train/test_tubes", "val/test_tubes"], {"train": "ab", "val": "c"}),
        (["test_tubes/train", "test_tubes/val"], {"train": "a", "val": "b"}),
        (["Aerial-train", "Aerial-test-dev", "Aerial-valid"], {"train": "a", "test": "b", "val": "c"}),
        (["train", "eval"], {"train": "a", "val": "b"}),
        (["train", "Dev", "test"], {"train": "a", "val": "b", "test": "c"}),
        (["field", "eval"], {"train": "ba"}),
        (["pets", "pets_test"], {"train": "a", "test": "b"}),
        (["photos", "test_set_2"], {"train": "a", "test": "b"}),
        (["train", "test_night"], {"train": "a", "test": "b"}),
        (["drone_train", "street_test"], {"train": "a", "test": "b"}),
        (["day", "val_night"], {"train": "a", "val": "b"}),
    ],
)
def test_a_folder_is_a_split_only_where_its_name_means_that(tmp_path, folders, expected):
    stems = [f"{folder}/{stem}" for folder, stem in zip(folders, "abc", strict=False)]
    assert stems_of(read(tmp_path, voc_files(stems))) == expected


def test_a_label_file_named_after_its_subject_is_no_split(tmp_path):
    files = {"a.jpg": None, "b.jpg": None, "beakers.json": coco(["a.jpg"]), "test_tubes.json": coco(["b.jpg"])}
    assert stems_of(read(tmp_path, files)) == {"train": "ab"}


def test_pictures_that_predict_drew_on_are_never_labelled_images(tmp_path):
    results = {"guesses/predictions.json": [{"image": "a.jpg", "detections": []}]}
    files = voc_files("a", "guesses/pictures/", "guesses/labels/") | voc_files("b", "pictures/", "labels/") | results
    assert stems_of(read(tmp_path, files)) == {"train": "b"}


@pytest.mark.parametrize("labels", [voc_files("a", "pictures/", "labels/"), yolo_files("a", "pictures/", "labels/")])
def test_a_set_with_only_drawn_pictures_is_refused_for_that_reason(tmp_path, labels):
    with pytest.raises(UserError, match="boxes drawn on them"):
        read(tmp_path, labels | {"predictions.json": [{"image": "a.jpg", "detections": []}]})
