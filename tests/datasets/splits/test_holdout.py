import random

import numpy as np
import pytest
from PIL import Image, ImageOps

from detector.datasets.splits import likeness
from detector.datasets.splits.names import siblings
from detector.datasets.splits.signatures import Signatures
from tests.datasets.sets import read
from tests.datasets.splits.scenes import Photo, files, photo, split


def parted(root, groups, **keys):
    """Split groups of {stem: photo}, and return how many groups lie on both sides, and the fraction held out."""
    train, val = split(root, files({stem: image for group in groups for stem, image in group.items()}), **keys)
    assert len(train) + len(val) == sum(map(len, groups))
    on_both_sides = sum(bool(group.keys() & train) and bool(group.keys() & val) for group in groups)
    return on_both_sides, len(val) / (len(train) + len(val))


def unrelated_names(photos):
    rng = random.Random(str(photos[0].box))
    return {"".join(rng.choices("abcdefgh", k=12)): image for image in photos}


@pytest.mark.parametrize(
    "altered",
    [
        lambda image: [image.exposed(0.6), image.exposed(1.4)],
        lambda image: [image.mirrored(), image.turned()],
        lambda image: [image.halved(), image.mirrored().exposed(0.8)],
        lambda image: [image.exposed(0.9).labelled_anew()],
    ],
    ids=["exposures", "flips and turns", "resized and mixed", "labelled anew"],
)
def test_altered_copies_stay_together_under_any_name(tmp_path, altered):
    groups = [unrelated_names([photo(n), *altered(photo(n))]) for n in range(50)]
    on_both_sides, held = parted(tmp_path, groups, val_share=0.2)
    assert on_both_sides == 0
    assert 0.13 <= held <= 0.3


def groups_of(root, photos):
    return likeness.dependent_groups(read(root, files({f"{n:03}x": p for n, p in enumerate(photos)})).splits["train"])


def test_cropped_copies_are_recognised_under_any_name(tmp_path):
    groups = groups_of(tmp_path, [photo(n) for n in range(30)] + [photo(n).cropped(n % 19, n % 14) for n in range(30)])
    assert len(set(groups[:30])) >= 28
    assert (groups[:30] == groups[30:]).sum() >= 20


def test_lone_objects_on_a_plain_ground_are_not_near_copies(tmp_path, capsys):
    def lone(x, y):
        image = Image.new("RGB", (128, 96), "grey")
        image.paste("white", box := (x, y, x + 20, y + 20))
        return Photo(image, box)

    split(
        tmp_path,
        files({"train/a": lone(20, 8), "train/b": lone(80, 40), "train/c": lone(50, 70), "val/d": lone(10, 8)}),
    )
    assert "near-copies" not in capsys.readouterr().out


def test_a_burst_stays_together_however_far_its_object_moves(tmp_path):
    bursts = [unrelated_names([photo(12 * n + shot, scene=n, side=4) for shot in range(12)]) for n in range(10)]
    assert parted(tmp_path, bursts) == (0, 0.1)


def test_a_still_scene_counts_as_many_samples(tmp_path):
    groups = groups_of(tmp_path, [photo(0).exposed(0.8 + n / 500) for n in range(100)])
    assert 10 <= len(set(groups)) <= 30


@pytest.mark.parametrize("count", range(2, 11))
@pytest.mark.parametrize("scene", [None, 0], ids=["unrelated", "fixed camera"])
def test_a_tiny_set_keeps_most_images_to_train_on(tmp_path, count, scene):
    train, val = split(tmp_path, files({f"IMG_{n:04}": photo(n, scene) for n in range(count)}))
    assert len(train) + len(val) == count
    assert 1 <= len(val) <= count / 2


@pytest.mark.parametrize("pattern", ["p{}_jpg.rf.{}abc", "p{}_aug{}", "aug_{1}_p{0}"])
def test_copies_that_only_their_names_reveal_stay_together(tmp_path, pattern):
    groups = [{pattern.format(n, copy): photo(3 * n + copy) for copy in range(3)} for n in range(30)]
    assert parted(tmp_path, groups, val_share=0.2)[0] == 0


@pytest.mark.parametrize(
    ("names", "related"),
    [
        (["train/a_jpg.rf.1f.jpg", "valid/a_jpg.rf.2e.jpg"], True),
        (["a.jpg", "a - Copy.jpg"], True),
        (["photos/a.jpg", "more/a_flip_rot90.png"], True),
        (["train/0001.jpg", "val/0001.jpg"], False),
        (["parrot.jpg", "par.jpg"], False),
        (["trip (1).jpg", "trip (2).jpg"], False),
    ],
)
def test_which_names_are_siblings(names, related):
    assert bool(siblings(names)) == related


@pytest.mark.parametrize("pattern", ["clip{}_{:04}", "v{}/{}"])
@pytest.mark.parametrize("videos", [4, 12])
def test_the_frames_of_a_video_stay_together(tmp_path, pattern, videos):
    def stem(video, frame):
        return pattern.format(video, 100 * video + frame)

    groups = [{stem(v, f): photo(0, scene=v, at=(5 + 6 * f, 30)) for f in range(12)} for v in range(videos)]
    source = {name: image for group in groups for name, image in group.items()}
    train, val = split(tmp_path, files(source))
    assert len(val) == 12
    assert len({int(name.rpartition("_")[2]) // 100 for name in val}) == 1
    assert len(train) == 12 * (videos - 1)


@pytest.mark.parametrize("pattern", ["drive{0}_mp4-{1}_jpg.rf.0", "clip{0}_{1}", "video_{0}/{0}{1}"])
def test_frames_that_are_named_as_such_need_not_look_alike(tmp_path, pattern):
    groups = [{pattern.format(v, f): photo(10 * v + f) for f in range(10)} for v in range(8)]
    _, val = split(tmp_path, files({stem: image for group in groups for stem, image in group.items()}))
    assert {*val} in [{stem.rpartition("/")[2] for stem in group} for group in groups]


def test_one_long_video_gives_up_stretches_of_frames(tmp_path):
    frames = {f"frame_{n:03}": photo(0, scene=0, at=(n // 2, abs(70 - n % 140))) for n in range(200)}
    _, val = split(tmp_path, files(frames))
    held = np.isin(list(frames), val)
    assert 13 <= len(val) <= 30
    assert np.count_nonzero(np.diff(held)) <= 8  # frames drawn singly would make about 36 borders


@pytest.mark.parametrize("side", [3, 20])
@pytest.mark.parametrize("at", [None, (50, 40)], ids=["anywhere", "always in the middle"])
def test_a_fixed_camera_does_not_become_one_group(tmp_path, side, at):
    photos = {f"IMG_{n:04}": photo(n, scene=0, at=at, side=side).exposed(0.6 + n / 200) for n in range(150)}
    assert 0.06 <= parted(tmp_path, [photos])[1] <= 0.15


def test_a_fixed_camera_s_exposures_stay_together(tmp_path):
    shots = [photo(n, scene=0) for n in range(60)]
    groups = [unrelated_names([shot, shot.exposed(0.7), shot.exposed(1.2)]) for shot in shots]
    on_both_sides, held = parted(tmp_path, groups)
    assert on_both_sides == 0
    assert 0.06 <= held <= 0.15


def test_letterbox_bars_do_not_make_photos_alike(tmp_path, capsys):
    def boxed(n):
        return Photo(ImageOps.expand(photo(n, at=(50, 40)).exposed(1.8).image, (0, 40)), (50, 80, 70, 100))

    split(tmp_path, files({f"{'train' if n < 40 else 'val'}/{n}": boxed(n) for n in range(60)}))
    assert "near-copies" not in capsys.readouterr().out


def test_the_only_video_of_a_class_is_trained_on(tmp_path):
    photos = {f"v{v}_mp4-{f}": photo(10 * v + f)._replace(name=f"c{min(v, 4)}") for v in range(7) for f in range(5)}
    _, val = split(tmp_path, files(photos), val_share=0.15)
    assert {stem[:2] for stem in val} in ({"v4"}, {"v5"}, {"v6"})


def test_with_one_video_for_each_class_every_class_is_trained_on(tmp_path):
    frames = {
        f"v{v}_{f}": photo(0, scene=v, at=(2 * f, 30))._replace(name=f"c{v}") for v in range(4) for f in range(40)
    }
    train, val = split(tmp_path, files(frames))
    assert 10 <= len(val) <= 24
    assert all(sum(stem.startswith(f"v{v}") for stem in train) >= 18 for v in range(4))


def test_the_number_of_comparisons_grows_with_the_images_not_with_their_pairs(monkeypatch):
    """The worst case is a fixed camera, whose photos all resemble each other."""
    count, rng, compared = 4000, np.random.default_rng(0), []
    pixels = np.float32(1 / 8 + rng.normal(0, 0.002, (count, 8, 8)))
    paths = np.array([f"{n}.jpg" for n in range(count)])
    images = Signatures(paths, rng.random(count), rng.random((count, 2)), pixels, pixels)
    similarities = likeness.similarities
    monkeypatch.setattr(likeness, "similarities", lambda a, b: compared.append(len(a)) or similarities(a, b))
    likeness.find_links(images)
    assert count < sum(compared) / 2 < 50 * count
