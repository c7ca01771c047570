"""`teach`, with a teacher that finds coloured rectangles exactly and gives each a score of 0.9."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageEnhance

from detector import DetectionDataModule, Detector, UserError, teach
from detector.datasets.splits import record_splits
from detector.model.checkpoint import save_checkpoint
from detector.teaching import TeacherLabels, label_photos
from tests.datasets.sets import xml
from tests.inference.models import CLASSES, blob_detector, small_network

RED, GREEN, BLUE = CLASSES
SIZE = 128, 96


def box_of(seed):
    x, y = np.random.default_rng(seed).integers(30, [100, 70]).tolist()
    return x, y, x + 20, y + 20


def photo(path, seed, label=True, name=RED, extra=None):
    """A square of the class `name` before a dark background. `extra` is the class of another, which has no label."""
    colours = np.random.default_rng([1, seed]).integers(0, 90, (9, 12, 3), np.uint8)
    image = Image.fromarray(colours).resize(SIZE, Image.Resampling.BILINEAR)
    for box, colour in ((box_of(seed), name), ((2, 2, 22, 12), extra)):
        if colour:
            image.paste(tuple(255 * (colour == other) for other in CLASSES), box)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    if label:
        path.with_suffix(".xml").write_text(xml([(name, *box_of(seed))], SIZE))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A set of the classes BLUE and RED, in which t0 has a missed label, and three photos in new/."""
    monkeypatch.chdir(tmp_path)
    for n in range(6):
        photo(tmp_path / f"set/train/t{n}.png", n, name=BLUE if n == 5 else RED, extra=RED if n == 0 else None)
    for n in range(2):
        photo(tmp_path / f"set/val/v{n}.png", 10 + n, extra=RED)
        photo(tmp_path / f"set/test/x{n}.png", 20 + n)
    for n, name in enumerate((RED, BLUE, None)):
        photo(tmp_path / f"new/n{n}.png", 30 + n, label=False, name=name, extra=GREEN)
    return tmp_path


def read(root="set", **keys):
    return DetectionDataModule(root, **keys).dataset


def taught(unlabelled="new", dataset=None, **options):
    dataset = teach(dataset or read(), blob_detector(size=128), unlabelled, **options)
    return {image.path.stem: image for image in dataset.splits["train"]}


def added(images):
    return sorted(images.keys() - {f"t{n}" for n in range(6)})


def test_photos_get_the_teachers_boxes_by_class_name(root):
    dataset, images = read(), taught()
    assert dataset.classes == (BLUE, RED)
    assert [images[f"n{n}"].labels.tolist() for n in range(3)] == [[1], [0], []]  # the data set has no GREEN
    np.testing.assert_allclose(images["n0"].boxes, [box_of(30)], atol=0.01)
    assert (images["n0"].width, images["n0"].height, images["n0"].ignore.tolist()) == (*SIZE, [False])


def test_labels_stay_and_a_missed_object_is_ignored_in_training_alone(root):
    before = read()
    after = teach(before, blob_detector(size=128), "new")
    assert after.splits["val"] is before.splits["val"]
    for old, new in zip(before.splits["train"], after.splits["train"], strict=False):
        assert new.boxes[~new.ignore].tolist() == old.boxes.tolist()
        assert new.boxes[new.ignore].round().tolist() == ([[2, 2, 22, 12]] if old.path.stem == "t0" else [])


def test_a_data_module_keeps_the_result(root):
    data = DetectionDataModule("set")
    teach(data, blob_detector(size=128), root / "new")
    assert data.count_samples() == 6 + 3


def test_the_teachers_own_threshold_decides_what_is_doubtful(root, capsys):
    train = teach(read(), blob_detector(size=128, conf=0.95), "new").splits["train"]
    assert [image.ignore.tolist() for image in train] == [[False]] * 6 + [[True], [True], []]
    assert "sure of no object" in capsys.readouterr().out


def test_copies_of_the_data_sets_images_are_left_out(root, capsys):
    shutil.copy("set/train/t1.png", "new/same_file.png")
    shutil.copy("new/n0.png", "new/twice.png")
    Image.open("set/train/t2.png").save("new/saved_again.bmp")
    Image.open("set/val/v0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("new/other_way.png")
    ImageEnhance.Brightness(Image.open("set/test/x0.png")).enhance(0.8).save("new/dim.jpg")
    assert added(taught(["new", "set"])) == ["n0", "n1", "n2"]
    assert "Left out 15 of the 18 unlabelled photos" in capsys.readouterr().out


def test_the_default_is_the_skipped_images_except_those_of_the_test_split(root):
    photo(root / "set/train/waiting.png", 40, label=False)
    photo(root / "set/test/withheld.png", 41, label=False)
    photo(root / "more/train/labelled.png", 42)
    photo(root / "more/train/other.png", 43, label=False)
    assert added(taught(None)) == added(taught("set")) == ["waiting"]
    assert added(taught(None, read(["set", "more"], classes=[RED]))) == ["labelled", "other", "waiting"]


def test_without_photos_the_teacher_still_marks_missed_objects(root, capsys):
    images = taught(None)
    assert (added(images), images["t0"].ignore.tolist()) == ([], [False, True])
    assert "There are no unlabelled photos" in capsys.readouterr().out


def test_a_list_names_photos_and_unreadable_ones_are_skipped(root, capsys):
    photo(root / "set/train/bare.png", 40, label=False)
    (root / "new/broken.jpg").write_text("not a picture")
    (root / "new/some.txt").write_text(f"n0.png\n{root / 'new/n1.png'}\nbare\nbroken.jpg\ngone.jpg\nlost.jpg\n")
    assert added(taught("new/some.txt")) == ["bare", "n0", "n1"]
    output = capsys.readouterr().out
    assert "skipped 3 unreadable photos" in output
    assert "broken.jpg" in output


@pytest.mark.parametrize(
    ("unlabelled", "message"),
    [
        ("nowhere", "no folder or list"),
        ("empty", "leads to no photos"),
        ("set/val/v0.xml", "is neither"),
        ("set/val", "both new and readable"),
    ],
)
def test_useless_photos_are_refused(root, unlabelled, message):
    (root / "empty").mkdir()
    with pytest.raises(UserError, match=message):
        taught(unlabelled)


def test_a_teacher_that_lacks_a_class_is_refused(root):
    with pytest.raises(UserError, match="no class crimson"):
        taught(dataset=read(rename={RED: "crimson"}))


def test_a_teacher_that_trained_on_validation_images_is_named(root, capsys):
    dataset, network = read(), small_network()
    network.spec = replace(network.spec, classes=CLASSES)
    save_checkpoint(root / "best.ckpt", network)
    teacher = Detector.load(root, runtime="torch")
    for trained_on, warns in (("train", False), ("val", True)):
        record_splits(root, dataset.splits[trained_on], dataset.splits["test"])
        teach(dataset, teacher, "new")
        assert ("The teacher was trained on 2 of the 2 val images" in capsys.readouterr().out) == warns


def test_saved_labels_follow_moved_photos_and_drop_changed_ones(root, capsys):
    dataset = read()
    label_photos(dataset, blob_detector(size=128), "new").save(root / "labels.npz")
    labels = TeacherLabels.load(root / "labels.npz")
    (root / "new").rename("moved")
    with pytest.raises(UserError, match="3 of the 3 photos"):
        labels.photos(dataset)
    photo(root / "moved/n0.png", 50, label=False)
    photos = labels.photos(dataset, "moved")
    assert [(image.path, image.labels.tolist()) for image in photos] == [
        (root / "moved/n1.png", [0]),
        (root / "moved/n2.png", []),
    ]
    assert "1 of the 3 photos" in capsys.readouterr().out
    (root / "labels.npz").write_bytes((root / "labels.npz").read_bytes()[:200])
    with pytest.raises(UserError, match="missing or damaged"):
        TeacherLabels.load(root / "labels.npz")
