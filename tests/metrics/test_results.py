import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from detector.datasets.formats.coco import coco_document
from detector.datasets.records import Dataset, Records
from detector.errors import UserError
from detector.metrics.results import read_detections, write_detections
from detector.metrics.scores import score
from tests.metrics.scenes import CLASSES, DOG, found, random_split, record, square

AWKWARD = ("light", "traffic_light", "../up", '<b>&"', "Cat", "cat", "猫 x", "long" * 80)
RECORDS = Records.of([replace(record(id=7), path=Path("a b.jpg")), record(id=42)])
DATASET = Dataset(CLASSES, {"test": RECORDS}, {"cat": 17, "dog": 18, "bird": 16})
ENTRY = {"image_id": 42, "category_id": 18, "bbox": [10, 20, 30, 40], "score": 0.5}


@pytest.mark.parametrize("form", ["detections.json", "detections"])
@pytest.mark.parametrize("path", ["my photo {}.jpg", "folder {}/same.jpg"])
def test_both_forms_read_back_to_the_same_scores(tmp_path, form, path):
    records, detections = random_split(0, classes=AWKWARD)
    records = [replace(r, id=path.format(r.id), path=Path(path.format(r.id))) for r in records]
    dataset = Dataset(AWKWARD, {"val": Records.of(records)})
    write_detections(tmp_path, "val", records, detections, dataset)
    back = read_detections(tmp_path / form, records, dataset)
    assert score(records, back, AWKWARD) == score(records, detections, AWKWARD)
    assert all(np.all(np.diff(image.scores) <= 0) for image in back)
    assert len({file.name.casefold() for file in (tmp_path / "detections").iterdir()}) == len(AWKWARD)


def test_what_is_written(tmp_path):
    write_detections(tmp_path, "test", RECORDS, [found(), found((DOG, [10, 20, 40, 60], 0.5))], DATASET)
    assert json.loads((tmp_path / "detections.json").read_text()) == [ENTRY]
    assert (tmp_path / "detections/comp4_det_test_dog.txt").read_text() == "42 0.5 11.0 21.0 40.0 60.0\n"
    assert (tmp_path / "detections/comp4_det_test_cat.txt").read_text() == ""


def test_a_set_without_ids_gets_those_of_its_exported_annotations(tmp_path):
    records = Records.of([record(id="b"), record((DOG, square(0)), id="a")])
    dataset = Dataset(CLASSES, {"val": records})
    write_detections(tmp_path, "val", records, [found(), found((DOG, square(0), 0.5))], dataset)
    [written] = json.loads((tmp_path / "detections.json").read_text())
    [labelled] = coco_document(dataset, "val", None)["annotations"]
    assert (written["image_id"], written["category_id"]) == (labelled["image_id"], labelled["category_id"])


def test_voc_files_from_elsewhere(tmp_path):
    (tmp_path / "comp4_1f3a_det_val_2017_dog.txt").write_bytes(b"\xef\xbb\xbfa b\t0.5  11 21 40 60\r\n\r\n")
    first, second = read_detections(tmp_path, RECORDS, DATASET)
    assert (first.boxes.tolist(), first.names, len(second)) == ([[10, 20, 40, 60]], ["dog"], 0)


@pytest.mark.parametrize(("entries", "counts"), [([], [0, 0]), ([ENTRY | {"image_id": "a b", "area": 1}], [1, 0])])
def test_coco_files_from_elsewhere(tmp_path, entries, counts):
    (tmp_path / "results.json").write_text(json.dumps(entries))
    assert [len(image) for image in read_detections(tmp_path / "results.json", RECORDS, DATASET)] == counts


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (json.dumps([ENTRY])[:-9], "not a COCO results file"),
        (json.dumps({"annotations": [ENTRY]}), "not a COCO results file"),
        (json.dumps([ENTRY | {"bbox": [1, 2, 3]}]), r"\[0\].bbox"),
        (json.dumps([ENTRY, ENTRY | {"image_id": 5}]), "entry 2: the split has no image_id 5"),
        (json.dumps([ENTRY | {"category_id": 1}]), "no category_id 1"),
        (json.dumps([ENTRY | {"bbox": [1, 2, -3, 4]}]), "out of range"),
        (json.dumps([ENTRY | {"score": 1e99}]), "out of range"),
    ],
)
def test_bad_coco_files(tmp_path, content, complaint):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(UserError, match=f"results.json.*{complaint}"):
        read_detections(tmp_path / "results.json", RECORDS, DATASET)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({}, "holds no comp4"),
        ({"test_dgo": ""}, "no class dgo. Did you mean dog"),
        ({"test_dog": "", "val_dog": ""}, "mixes comp4_det_test_"),
        ({"test_dog": "42 0.5 1 1 9 9\n43 0.5 1 1 9 9"}, "dog.txt, line 2: the split has no image '43'"),
        ({"test_dog": "42 0.5 1 1 9"}, "line 1 is damaged"),
        ({"test_dog": "42 nan 1 1 9 9"}, "line 1 is damaged"),
        ({"test_dog": "42 0.5 9 9 1 1"}, "line 1 is damaged"),
    ],
)
def test_bad_voc_folders(tmp_path, files, complaint):
    for name, text in files.items():
        (tmp_path / f"comp4_det_{name}.txt").write_text(text)
    with pytest.raises(UserError, match=complaint):
        read_detections(tmp_path, RECORDS, DATASET)


def test_a_missing_path(tmp_path):
    with pytest.raises(UserError, match="There is no"):
        read_detections(tmp_path / "absent", RECORDS, DATASET)


def named_images(names, ids=None):
    """A set in which each image has one dog, at a place of its own."""
    ids = ids or [Path(name).stem for name in names]
    images = [replace(record((DOG, square(n)), id=ids[n]), path=Path(name)) for n, name in enumerate(names)]
    return Dataset(CLASSES, {"val": Records.of(images)})


def read_back(tmp_path, dataset, entries):
    (tmp_path / "results.json").write_text(json.dumps(entries))
    return read_detections(tmp_path / "results.json", dataset.splits["val"], dataset)


def perfect_map(tmp_path, dataset, keys):
    """Score perfect results, whose entries name the images by these keys."""
    entries = [own | {"category_id": 2, "bbox": [30 * n, 0, 10, 10], "score": 0.9} for n, own in enumerate(keys)]
    return score(dataset.splits["val"], read_back(tmp_path, dataset, entries), CLASSES).map


MIXED = named_images(["1.jpg", "10.jpg", "002.jpg", "extra.jpg"])
OVERLAPPING = named_images(["2.jpg", "3.jpg", "1.jpg"], ids=[1, 2, 3])
REPEATED = named_images(["a/0.jpg", "b/0.jpg"], ids=["a/0.jpg", "b/0.jpg"])


@pytest.mark.parametrize(
    ("dataset", "ids", "names"),
    [
        (MIXED, [1, 10, 2, "extra"], None),
        (MIXED, [1, 2, 3, 4], None),
        (MIXED, [7, 7, 7, 7], ["1.jpg", "/elsewhere/10.png", r"C:\set\002.jpg", "extra"]),
        (MIXED, ["1.jpg", "10.jpg", "images/002.jpg", "extra.jpg"], None),
        (OVERLAPPING, [1, 2, 3], None),
        (OVERLAPPING, ["2", "3", "1"], None),
        (OVERLAPPING, [2, 3, 1], ["2.jpg", "3.jpg", "1.jpg"]),
        (REPEATED, [0, 0], ["images/a/0.jpg", "images/b/0.jpg"]),
    ],
)
def test_perfect_results_score_one_however_they_name_the_images(tmp_path, dataset, ids, names):
    keys = [{"image_id": id_} | ({"file_name": names[n]} if names else {}) for n, id_ in enumerate(ids)]
    assert perfect_map(tmp_path, dataset, keys) == pytest.approx(1)


def test_a_file_name_needs_no_id_beside_it(tmp_path):
    assert perfect_map(tmp_path, OVERLAPPING, [{"file_name": f"{stem}.jpg"} for stem in (2, 3, 1)]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("dataset", "keys", "complaint"),
    [
        (OVERLAPPING, [{}], "neither an image_id nor a file_name"),
        (OVERLAPPING, [{"image_id": stem} for stem in (2, 3, 1)], "image_id 2 could mean 3.jpg or 2.jpg"),
        (REPEATED, [{"image_id": 0, "file_name": "0.jpg"}], "several images named 0.jpg"),
        (OVERLAPPING, [{"image_id": 1, "file_name": "9.jpg"}], "no image named 9.jpg"),
    ],
)
def test_results_that_could_mean_other_images_are_refused(tmp_path, dataset, keys, complaint):
    with pytest.raises(UserError, match=complaint):
        perfect_map(tmp_path, dataset, keys)


def test_our_own_results_name_their_files_where_ids_overlap_stems(tmp_path):
    wrong = [found((DOG, square(2), 0.9)), found(), found()]
    write_detections(tmp_path, "val", OVERLAPPING.splits["val"], wrong, OVERLAPPING)
    back = read_detections(tmp_path / "detections.json", OVERLAPPING.splits["val"], OVERLAPPING)
    assert [len(image) for image in back] == [1, 0, 0]


def test_predictions_of_a_whole_folder_are_narrowed_to_the_split(tmp_path, capsys):
    def entry(image, *names):
        return {"image": image, "detections": [{"box": square(0), "score": 0.9, "name": name} for name in names]}

    dataset = named_images(["set/val/a.jpg", "set/val/b.jpg"])
    entries = [entry("moved/train/a.jpg", "cat"), entry("moved/val/a.jpg", "dog", "unicorn"), entry("c.jpg")]
    assert [image.names for image in read_back(tmp_path, dataset, entries)] == [["dog"], []]
    output = capsys.readouterr().out
    assert all(part in output for part in ("Left out 2 entries", "lacks 1 of the 2 images", "conf=0.001"))
    with pytest.raises(UserError, match="none of the split's images"):
        read_back(tmp_path, dataset, entries[2:])
