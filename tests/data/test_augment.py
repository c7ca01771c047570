import albumentations as A
import numpy as np
import pytest

from detector.commands.augmentation import pipelines
from detector.commands.config import compose
from detector.data.augment.auto import OPERATIONS, AutoAugment
from detector.data.augment.base import LABEL, Context, Sample, clipped, cut, ignored
from detector.data.augment.colour import Colour
from detector.data.augment.crops import IoUConstrainedCrop, ZoomOut
from detector.data.augment.pipeline import Pipeline, default_pipelines
from detector.data.augment.placing import MixUp, Mosaic, Place
from detector.errors import UserError
from detector.media.resizing import PAD

MOVING = ("translate_x", "translate_y", "shear_x", "shear_y", "rotate")


def scene(rng, channel=0):
    """A black picture with one rectangle that is bright in the channel of its label."""
    height, width = rng.integers(100, 200, 2)
    image = np.zeros((height, width, 3), np.uint8)
    w, h = rng.integers(30, 80, 2)
    x, y = rng.integers(width - w), rng.integers(height - h)
    image[y : y + h, x : x + w, channel] = 255
    return Sample(image, np.array([[x / width, y / height, (x + w) / width, (y + h) / height, channel, 0]], np.float32))


def run(transforms, seed, letterbox=True):
    rng = np.random.default_rng(seed)
    context = Context(128, 160, letterbox, another=lambda: scene(rng, channel=1))
    return Pipeline(transforms)(scene(rng), context, rng)


@pytest.mark.parametrize("letterbox", [True, False])
@pytest.mark.parametrize(
    "transforms",
    [
        [],
        [IoUConstrainedCrop()],
        [ZoomOut(2.0, p=1)],
        [Place((0.5, 2.0), 0.3)],
        [Mosaic((0.5, 1.5))],
        [Place(), MixUp(alpha=100, p=1)],
        [A.HorizontalFlip(p=1)],
        [A.RandomRotate90(p=1)],
        [A.OneOf([A.VerticalFlip(), IoUConstrainedCrop()], p=1)],
        [A.Compose([A.CenterCrop(90, 90), A.Pad(40)], A.BboxParams("coco", ["labels"]), strict=True)],
        [ZoomOut(1.5), IoUConstrainedCrop(), Mosaic(p=0.5), Place((0.8, 1.2), 0.1), A.HorizontalFlip()],
        *([Place((0.4, 0.4)), AutoAugment([[(name, 1.0, 8)]])] for name in MOVING),
    ],
)
def test_boxes_follow_their_pixels(transforms, letterbox):
    checked = 0
    for seed in range(25):
        image, boxes = run(transforms, seed, letterbox)
        assert image.shape == (128, 160, 3)
        assert ((boxes[:, :4] >= 0) & (boxes[:, :4] <= 1 + 1e-6)).all()
        for row in boxes[~ignored(boxes)]:
            box = row[:4] * (160, 128, 160, 128)
            painted = image[..., int(row[LABEL])].astype(int) - image[..., 2] > 100
            if (boxes[:, LABEL] == row[LABEL]).sum() > 1 or row[LABEL]:  # keep the neighbours' pixels out of it
                x1, y1, x2, y2 = box.round().astype(int)
                assert painted[y1:y2, x1:x2].mean() > 0.7
                continue
            rows, columns = painted.nonzero()
            # Where the frame cuts a slanted rectangle, the hull of its corners is looser than what shows.
            slack = 12 if isinstance([None, *transforms][-1], AutoAugment) and np.isin(row[:4], (0, 1)).any() else 2.5
            assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=slack)
            checked += 1
    assert checked >= 5


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {*MOVING}))
def test_other_operations_change_pixels_and_leave_boxes(name):
    boxes = np.array([[0.1, 0.1, 0.9, 0.9, 0, 0]], np.float32)
    image = np.random.default_rng(0).integers(50, 200, (64, 64, 3), dtype=np.uint8)
    image.flags.writeable = False  # as cached images are
    pipeline, context = Pipeline([AutoAugment([[(name, 1.0, 9)]])]), Context(64, 64, True, None)
    results = [pipeline(Sample(image, boxes), context, np.random.default_rng(seed)) for seed in range(12)]
    assert all((result.boxes == boxes).all() for result in results)
    assert any((result.image != image).any() for result in results)


def test_a_crop_meets_its_constraint_for_every_box():
    boxes = np.array([[0.2, 0.2, 0.7, 0.8], [0.3, 0.1, 0.8, 0.7]])
    transform = IoUConstrainedCrop(min_ious=[0.5])
    transform.set_random_seed(0)
    crops = [transform.choose(boxes) for _ in range(300)]
    found = [crop for crop in crops if crop is not None]
    assert 100 < len(found) < 180  # one success beside the whole image, so about half
    for crop in found:
        width, height = crop[2:] - crop[:2]
        assert crop.min() >= 0
        assert crop.max() <= 1
        assert 0.5 <= width / height <= 2
        for box in boxes:
            shared = np.prod(np.minimum(crop[2:], box[2:]) - np.maximum(crop[:2], box[:2]))
            assert shared / (width * height + np.prod(box[2:] - box[:2]) - shared) >= 0.5


def test_a_box_whose_centre_is_cropped_away_is_ignored_rather_than_background():
    transform = IoUConstrainedCrop()
    transform.choose = lambda _: np.array([0, 0, 0.5, 1])
    boxes = np.array([[0.1, 0, 0.3, 1, 0, 0], [0.35, 0, 0.75, 1, 1, 0], [0.6, 0, 0.9, 1, 2, 0]], np.float32)
    result = transform.transform(Sample(np.zeros((10, 100, 3), np.uint8), boxes), None)
    assert result.boxes == pytest.approx(np.array([[0.2, 0, 0.6, 1, 0, 0], [0.7, 0, 1, 1, 1, 1]]))


def test_clipping_keeps_ignores_and_drops_by_the_share_in_view():
    boxes = np.array([[x, 0, x + 1, 1, 0, 0] for x in (0.5, 0.9, 0.99)], np.float32)
    assert clipped(boxes) == pytest.approx(np.array([[0.5, 0, 1, 1, 0, 0.5], [0.9, 0, 1, 1, 0, 0.9]]))
    assert ignored(clipped(boxes)).tolist() == [False, True]


def test_cuts_add_up_and_a_crowd_stays_while_any_of_it_shows():
    person_and_crowd = np.array([[0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 0, 1]], np.float32)
    once = cut(Sample(np.zeros((100, 100, 3), np.uint8), person_and_crowd), 0, 0, 40, 100)
    assert ignored(once.boxes).tolist() == [False, True]
    assert ignored(cut(once, 0, 0, 40, 40).boxes).tolist() == [True, True]  # 16% of the person
    assert cut(once, 0, 0, 40, 10).boxes.tolist() == [[0, 0, 1, 1, 0, 1]]  # 4%


def test_a_mosaic_is_not_resized_again():
    assert (run([Mosaic()], 0).image == run([Mosaic(), Place((0.5, 0.5))], 0).image).all()


def test_our_transforms_also_work_inside_those_of_albumentations():
    image, boxes = run([A.OneOf([Place((0.5, 0.5))], p=1)], 0)
    assert (image == PAD).all(axis=2).mean() >= 0.75
    assert len(boxes) == 1


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        ("place.zoom=1.2", "zoom must be a pair"),
        ("place.zoom=[0,1]", "from 0.01 to 100"),
        ("colour.hue=much", "hue must be a number"),
        ("crop.scale=[0.5,2]", "to 1, not 2"),
        ("crop.p=often", "p: Input should be a valid number"),
        ("any={_target_:albumentations.OneOf,transforms:[],p:50}", "must be a probability"),
        ("flip.heavy=sometimes", "true or false"),
        ("flip=0.3", "flip.p="),
        ("zoom_out.max_ratio=nan", "max_ratio must be"),
        ("auto.policy=[[[rotat,1,1]]]", "Did you mean rotate"),
        ("auto.policy=[[rotate,1,1]]", "each step"),
        ("blur.p=0.5", "needs a _target_"),
        ("blur={_target_:albumentations.Blurr}", "Blurr"),
        ("blur={_target_:albumentations.Blur,p:3}", "p: Input should be less than or equal to 1$"),
        ("blur={_target_:builtins.dict}", "must be an albumentations transform"),
    ],
)
def test_a_bad_value_is_refused_in_one_line_before_training(argument, reason):
    with pytest.raises(UserError, match=reason) as caught:
        pipelines(compose("train", [f"++augment.{argument}"]).augment)
    assert "\n" not in str(caught.value)


def test_a_transform_that_fails_on_a_picture_is_named():
    with pytest.raises(UserError, match="RandomCrop failed"):
        run([A.RandomCrop(500, 500)], 0)


def test_colour_without_limits_changes_nothing_and_hue_leaves_grey_alone():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    assert (Colour(0, 0, 0, 0)(image=image)["image"] == image).all()
    assert (Colour(0, 0, 0.5, 0.5)(image=np.full_like(image, 90))["image"] == 90).all()


def test_a_sample_depends_on_its_seed_alone():
    everything = [f"augment.{name}.p=0.7" for name in ("zoom_out", "crop", "mosaic", "mixup", "auto")]
    transforms = pipelines(compose("train", everything).augment)[0].transforms
    first, other, again = (run(transforms, seed).image for seed in (1, 2, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_the_final_pipeline_has_no_heavy_transform():
    calm = pipelines(compose("train", ["augment.mosaic.p=1", "augment.mixup.p=1"]).augment)[1]
    assert [type(transform) for transform in calm.transforms] == [Place, Colour]


@pytest.mark.parametrize("argument", ["+augment.flip.pp=1", "+augment.crop.sale=1"])
def test_a_misspelt_argument_is_refused(argument):
    with pytest.raises(UserError, match=r"pp|sale"):
        pipelines(compose("train", [argument]).augment)


def test_the_default_pipelines_are_those_of_the_config():
    for ours, configured in zip(default_pipelines(), pipelines(compose("train", []).augment), strict=True):
        assert [type(step) for step in ours.transforms] == [type(step) for step in configured.transforms]
        for seed in range(20):
            assert (run(ours.transforms, seed).image == run(configured.transforms, seed).image).all()


def test_a_transform_that_normalises_is_refused():
    with pytest.raises(UserError, match="Leave out Normalize"):
        run([A.Compose([A.Normalize()])], 0)
