"""The files that LabelMe, X-AnyLabeling, CVAT and Label Studio save."""

import json

import pytest

from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, boxes_of, read, stems_of, voc_files

IMAGES = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
RECTANGLE = {"label": "cat", "shape_type": "rectangle", "points": [[50, 5], [10, 25]]}


def labelme(*shapes, image="a.jpg"):
    return {"version": "5.5.0", "shapes": list(shapes), "imagePath": image, "imageWidth": 100, "imageHeight": 50}


def polygon(*points, **keys):
    return {"label": "cat", "shape_type": "polygon", "points": list(points), **keys}


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([RECTANGLE], CAT),
        ([RECTANGLE | {"points": [[10, 5], [50, 5], [50, 25], [10, 25]], "score": None, "difficult": False}], CAT),
        ([RECTANGLE | {"shape_type": "rotation", "points": [[10, 20], [45, 5], [50, 10], [15, 25]]}], CAT),
        ([{"label": "cat", "points": [[10, 9], [50, 5], [30, 25]]}], CAT),
        ([RECTANGLE | {"shape_type": "circle", "points": [[30, 20], [33, 24]]}], [("cat", 25, 15, 35, 25)]),
        ([polygon([10, 5], [20, 5], [15, 9], group_id=0), polygon([40, 9], [50, 9], [45, 25], group_id=0)], CAT),
        (
            [RECTANGLE | {"group_id": 1}, {"label": "nose", "shape_type": "point", "points": [[70, 9]], "group_id": 1}],
            CAT,
        ),
        ([RECTANGLE, polygon([0, 0], [9, 0], [9, 9], label="__ignore__")], CAT),
        ([RECTANGLE, RECTANGLE | {"points": [[1, None], [9, 9]]}, RECTANGLE | {"points": []}, RECTANGLE], CAT),
    ],
)
def test_labelme_shapes(tmp_path, shapes, expected):
    dataset = read(tmp_path, {"a.jpg": None, "a.json": labelme(*shapes)})
    assert (boxes_of(dataset), dataset.classes) == ({"a": expected}, ("cat",))


def test_labelme_files_find_their_images_and_damage_loses_only_one(tmp_path, capsys):
    files = {f"photos/{stem}.jpg": None for stem in "abcde"} | {"settings.json": {"theme": "dark"}}
    files |= {
        "json/a.json": {"imageData": "A" * 20_000} | labelme(RECTANGLE, image="old name.jpg"),
        "json/train.json": "\ufeff" + json.dumps(labelme(RECTANGLE, image="..\\photos\\b.jpg")),
        "json/c.json": labelme(),
        "json/d.json": json.dumps(labelme(RECTANGLE))[:60],
    }
    assert boxes_of(read(tmp_path, files)) == {"a": CAT, "b": CAT, "c": []}
    assert "d.json" in capsys.readouterr().out


def cvat(*elements):
    labels = (
        "<label><name>dog</name></label><label><name>cat</name></label><label><name>day</name><type>tag</type></label>"
    )
    head = (
        f'<?xml version="1.0"?>\n<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>'
    )
    return f"{head}{''.join(elements)}</annotations>"


def cvat_image(shapes, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="100" height="50" {more}>{shapes}</image>'


CORNERS = 'xtl="10.00" ytl="5.00" xbr="50.00" ybr="25.00"'
CVAT_BOX = f'<box label="cat" occluded="1" {CORNERS}><attribute name="colour">red</attribute></box>'


@pytest.mark.parametrize(
    "shapes",
    [
        CVAT_BOX + '<tag label="day"/><points label="dog" points="1,2;3,4"/>',
        '<box label="cat" xtl="20" ytl="-5" xbr="40" ybr="35" rotation="90"/>',
        '<polygon label="cat" points="10,9;50,5;30,25"/>',
        '<polygon label="cat" points="10,9;20,5;9e1,x"/>' + CVAT_BOX,
        '<polygon label="cat" points="10,5;20,5;15,9" group_id="2"/>'
        '<polygon label="cat" points="40,9;50,9;45,25" group_id="2"/>',
        '<ellipse label="cat" cx="30" cy="15" rx="10" ry="20" rotation="90"/>',
        '<mask label="cat" rle="0, 800" left="10" top="5" width="40" height="20"/>',
    ],
)
def test_cvat_shapes(tmp_path, shapes):
    dataset = read(tmp_path, {"images/a.jpg": None, "annotations.xml": cvat(cvat_image(shapes))})
    assert (boxes_of(dataset), dataset.classes) == ({"a": CAT}, ("dog", "cat"))


def test_a_cvat_project_keeps_its_subsets_apart(tmp_path):
    images = [cvat_image(CVAT_BOX, more='subset="Train"'), cvat_image("", "b.jpg", 'subset="Train"')]
    images.append(cvat_image(CVAT_BOX.replace("cat", "dog"), more='subset="Validation"'))
    files = dict.fromkeys(["images/Train/a.jpg", "images/Train/b.jpg", "images/Validation/a.jpg"])
    dataset = read(tmp_path, files | {"annotations.xml": cvat(*images)})
    assert stems_of(dataset) == {"train": "ab", "val": "a"}
    assert [dataset.splits[split].labels.tolist() for split in ("train", "val")] == [[1], [0]]


def test_a_cvat_track_labels_the_frames_in_which_it_is_visible(tmp_path):
    boxes = "".join(f'<box frame="{n}" outside="{int(n == 3)}" {CORNERS}/>' for n in (1, 2, 3))
    files = {f"images/frame_{n:06}.PNG": None for n in range(4)}
    dataset = read(tmp_path, files | {"annotations.xml": cvat(f'<track id="0" label="cat">{boxes}</track>')})
    assert list(boxes_of(dataset).values()) == [[], CAT, CAT, []]


@pytest.mark.parametrize(
    "content",
    [cvat(cvat_image(CVAT_BOX))[:-30], cvat(cvat_image(CVAT_BOX)).replace("\n", '<!DOCTYPE a [<!ENTITY e "x">]>')],
)
def test_cvat_refusals(tmp_path, content):
    with pytest.raises(UserError, match=r"annotations\.xml"):
        read(tmp_path, {"a.jpg": None, "annotations.xml": content})


SIZE = {"original_width": 100, "original_height": 50}
PERCENT = {"x": 10, "y": 10, "width": 40, "height": 40}
REGION = PERCENT | {"rectanglelabels": ["cat"]}


def annotation(*values, **keys):
    results = [{"id": "r", "from_name": "label", "value": value} | SIZE for value in values]
    return {"result": results, "was_cancelled": False} | keys


def task(*annotations, image="/data/upload/3/a.jpg"):
    return {"annotations": list(annotations), "predictions": [annotation(REGION | {"x": 0})], "data": {"photo": image}}


@pytest.mark.parametrize(
    "values",
    [
        [REGION, {"choices": ["day"]}],
        [REGION | {"x": 50, "y": 10, "width": 20, "height": 80, "rotation": 90}],
        [PERCENT, PERCENT | {"labels": ["cat"]}],
        [REGION, PERCENT | {"text": ["a note"]}],
        [{"points": [[10, 20], [50, 10], [30, 50]], "polygonlabels": ["cat"]}],
        [{"x": 30, "y": 30, "radiusX": 20, "radiusY": 20, "rotation": 0, "ellipselabels": ["cat"]}],
        [REGION, {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}],
    ],
)
def test_label_studio_shapes(tmp_path, values):
    dataset = read(tmp_path, {"a.jpg": None, "project-3.json": [task(annotation(*values))]})
    assert (boxes_of(dataset), dataset.classes) == ({"a": CAT}, ("cat",))


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/9f3e77a1-é_1.jpg",
        "/data/local-files/?d=pets%5Cday%5C%C3%A9%201.jpg",
        "s3://bucket/day/é 1.jpg",
        "https://example.com/day/%C3%A9%201.jpg?Signature=a/b.png",
        "/tasks/7/resolve/?fileuri=czM6Ly9iL8OpIDEuanBn",
        "C:\\pets\\day\\é 1.jpg",
    ],
)
def test_label_studio_addresses(tmp_path, address):
    files = {"day/é 1.jpg": None, "export.json": [task(annotation(REGION), image=address)]}
    assert boxes_of(read(tmp_path, files)) == {"é 1": CAT}


def test_only_submitted_annotations_are_labels(tmp_path):
    wrong = REGION | {"rectanglelabels": ["dog"]}
    tasks = [
        task(annotation(wrong, updated_at="2026-01-01"), annotation(REGION, updated_at="2026-01-02"), image="a.jpg"),
        task(annotation(REGION, ground_truth=True), annotation(wrong), image="b.jpg"),
        task(annotation(), image="c.jpg"),
        task(annotation(wrong, was_cancelled=True), image="d.jpg"),
        task(image="e.jpg"),
    ]
    files = IMAGES | {"d.jpg": None, "e.jpg": None, "export.json": tasks}
    assert boxes_of(read(tmp_path, files)) == {"a": CAT, "b": CAT, "c": []}


def test_label_studio_s_minimal_json(tmp_path):
    tasks = [
        {"image": "a.jpg", "id": 1, "label": [REGION | SIZE | {"x": 0}], "annotation_id": 1},
        {"image": "a.jpg", "id": 1, "label": [REGION | SIZE], "annotation_id": 2},
        {"image": "b.jpg", "id": 2, "annotation_id": 3},
        {"image": "c.jpg", "id": 3},
    ]
    assert boxes_of(read(tmp_path, IMAGES | {"export.json": tasks})) == {"a": CAT, "b": []}


@pytest.mark.parametrize("content", [json.dumps([task(annotation(REGION))])[:-9], [task(annotation(REGION)), 7]])
def test_label_studio_refusals(tmp_path, content):
    with pytest.raises(UserError, match=r"export\.json"):
        read(tmp_path, {"a.jpg": None, "export.json": content})


def test_a_converter_s_copy_of_the_set_is_no_rival(tmp_path):
    files = {"a.jpg": None, "a.json": labelme(RECTANGLE)} | voc_files("a", "voc/JPEGImages/", "voc/Annotations/")
    assert stems_of(read(tmp_path, files)) == {"train": "a"}


def test_labels_edited_after_their_conversion_are_refused(tmp_path):
    files = voc_files("a") | {"a.json": labelme(RECTANGLE)}
    assert boxes_of(read(tmp_path, files)) == {"a": CAT}
    with pytest.raises(UserError, match=r"data\.format=labelme or data\.format=voc"):
        read(tmp_path, {"a.json": labelme(RECTANGLE | {"label": "dog"})})
    assert boxes_of(read(tmp_path, {}, format="labelme")) == {"a": [("dog", *BOX)]}
