"""Our transforms in an ordinary albumentations Compose, outside training."""

import albumentations as A
import numpy as np
import pytest

from detector import IoUConstrainedCrop
from detector.data.augment.auto import AutoAugment
from detector.data.augment.colour import Colour
from detector.data.augment.crops import ZoomOut
from detector.data.augment.placing import MixUp, Mosaic, Place

pytestmark = pytest.mark.filterwarnings("ignore:Got processor for bboxes")  # as with any change of colour alone

HEIGHT, WIDTH = 120, 160
BOXES = {"red": (20, 30, 60, 90), "green": (100, 10, 150, 50)}  # each is painted in its colour
GEOMETRIC = [IoUConstrainedCrop(), ZoomOut(2, p=1), Place((0.6, 1.5), 0.1)]
ALL = [*GEOMETRIC, AutoAugment([[("translate_x", 1, 3), ("translate_y", 1, 2)]]), Colour(hue=0)]
ENCODE = {
    "pascal_voc": lambda b: b,
    "coco": lambda b: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]),
    "albumentations": lambda b, size=(WIDTH, HEIGHT): b / np.tile(size, 2),
    "yolo": lambda b, size=(WIDTH, HEIGHT): np.hstack([(b[:, :2] + b[:, 2:]) / 2 / size, (b[:, 2:] - b[:, :2]) / size]),
}


def each(transforms):
    return pytest.mark.parametrize("transform", transforms, ids=lambda transform: type(transform).__name__)


def picture():
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(BOXES.values()):
        image[y1:y2, x1:x2, channel] = 255
    return image


def painted(image, name):
    return image[..., list(BOXES).index(name)].astype(int) - image[..., 2] > 64


def outline(mask):
    rows, columns = mask.nonzero()
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@each(ALL)
@pytest.mark.parametrize("form", ENCODE)
def test_boxes_of_any_format_follow_their_pixels_and_keep_their_labels(transform, form):
    compose = A.Compose([transform], A.BboxParams(form, ["names", "ids"]), seed=0, strict=True)
    boxes, changed = ENCODE[form](np.array(list(BOXES.values()), float)).tolist(), 0
    for _ in range(20):
        result = compose(image=picture(), bboxes=boxes, names=list(BOXES), ids=[7, 1])
        image = result["image"]
        changed += not np.array_equal(image, picture())
        assert result["ids"] == [{"red": 7, "green": 1}[name] for name in result["names"]]
        assert result["names"]
        found = np.array([outline(painted(image, name)) for name in result["names"]], float)
        if form in ("yolo", "albumentations"):
            assert result["bboxes"] == pytest.approx(ENCODE[form](found, image.shape[1::-1]), abs=0.015)
        else:
            assert result["bboxes"] == pytest.approx(ENCODE[form](found), abs=2)
    assert changed >= 3


@each(ALL)
@pytest.mark.parametrize("boxes", [[], [BOXES["red"]], [(*BOXES["red"], 1)]], ids=["none", "bare", "labelled"])
def test_label_fields_and_boxes_are_optional(transform, boxes):
    compose = A.Compose([transform], A.BboxParams("pascal_voc"), seed=0)
    for _ in range(10):
        result = compose(image=picture(), bboxes=boxes)
        assert [row[4:] for row in result["bboxes"]] == [list(box[4:]) for box in boxes]


@each(ALL)
@pytest.mark.parametrize("image", [picture()[..., 0], picture()[..., :1], picture().astype("f") / 255], ids=np.shape)
def test_grey_and_float_images_keep_their_form(transform, image):
    compose = A.Compose([transform], seed=0)
    for _ in range(5):
        result = compose(image=image)["image"]
        assert (result.dtype, result.shape[2:]) == (image.dtype, image.shape[2:])
        assert result.max() <= image.max() * 1.001


@each(GEOMETRIC)
def test_masks_keypoints_and_a_second_image_move_with_the_image(transform):
    points = A.KeypointParams("xy", remove_invisible=False)
    compose = A.Compose([transform], A.BboxParams("pascal_voc"), points, {"second": "image"}, seed=0)
    for _ in range(20):
        mask = 300 * painted(picture(), "red")
        result = compose(image=picture(), second=picture(), mask=mask, bboxes=[BOXES["red"]], keypoints=[(40, 60)])
        assert np.array_equal(result["second"], result["image"])
        assert np.unique(result["mask"]).tolist() in ([0, 300], [300])
        assert outline(result["mask"]) == pytest.approx(outline(painted(result["image"], "red")), abs=1)
        [(x, y)] = result["keypoints"]
        assert result["mask"][int(y), int(x)] == 300


def test_the_crop_drops_a_box_by_its_centre_and_leaves_the_rest_to_min_visibility():
    crop = IoUConstrainedCrop()
    crop.choose = lambda _: np.array([0, 0, 0.5, 1])
    boxes = [(10, 0, 30, 9), (50, 0, 100, 9), (70, 0, 120, 9)]  # all of it is in view, 60%, and 20%
    for min_visibility, kept in ((0, [[10, 0, 30, 9], [50, 0, 80, 9]]), (0.7, [[10, 0, 30, 9]])):
        compose = A.Compose([crop], A.BboxParams("pascal_voc", min_visibility=min_visibility))
        assert compose(image=picture(), bboxes=boxes)["bboxes"] == pytest.approx(np.array(kept), abs=1e-4)


@each(ALL)
def test_a_transform_can_be_saved_and_replayed(transform):
    restored = A.from_dict(A.to_dict(transform))
    assert A.to_dict(restored) == A.to_dict(transform)
    first = A.ReplayCompose([restored])(image=picture())
    assert np.array_equal(A.ReplayCompose.replay(first["replay"], image=picture())["image"], first["image"])


def test_what_cannot_work_says_why():
    for transform in (Mosaic(), MixUp(p=0.01)):
        with pytest.raises(ValueError, match="needs other pictures"):
            A.Compose([transform])(image=picture())
    with pytest.raises(NotImplementedError, match="not masks"):
        A.Compose([AutoAugment([[("rotate", 1, 5)]])])(image=picture(), mask=picture()[..., 0])
    with pytest.raises(ValueError, match="RGB or grey"):
        A.Compose([Colour()])(image=np.zeros((4, 4, 5), np.uint8))
