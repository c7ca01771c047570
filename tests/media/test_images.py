import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from detector.errors import UserError
from detector.media.images import as_rgb, read_header, read_image
from tests.datasets.sets import picture

NOISE = np.random.default_rng(0).integers(256, size=(96, 160, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_and_pillow_images_come_out_upright(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(NOISE).save(path, exif=exif)
    with Image.open(path) as first, Image.open(path) as second:
        shown, in_memory = ImageOps.exif_transpose(first), as_rgb(second)
    pixels, size = read_image(path)
    assert size == shown.size == read_header(path).displayed
    assert np.abs(pixels.astype(int) - shown).max() <= 2
    assert np.array_equal(in_memory, shown)


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "rgb"),
    [
        ("L", 77, "jpg", (77, 77, 77)),
        ("1", 1, "png", (255, 255, 255)),
        ("LA", (77, 255), "png", (77, 77, 77)),
        ("RGBA", (200, 9, 0, 255), "png", (200, 9, 0)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("P", (200, 9, 0), "png", (200, 9, 0)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16B", 100 * 257, "tif", (100, 100, 100)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, value, suffix, rgb):
    image = Image.new(mode, (8, 6), value)
    image.save(path := tmp_path / f"a.{suffix}")
    for pixels in (read_image(path)[0], as_rgb(image)):
        assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((6, 8, 3), np.uint8, True)
        assert (pixels == rgb).all()


def test_heic_comes_out_upright():
    """The file stores 64x32 pixels, red on the left and blue on the right, and asks for a quarter turn clockwise."""
    path = Path(__file__).with_name("turned.heic")
    pixels, size = read_image(path)
    assert size == read_header(path).displayed == (32, 64)
    np.testing.assert_allclose(pixels[[0, -1], 0], [(200, 0, 0), (0, 0, 200)], atol=5)


def test_arrays_follow_the_same_rules():
    for array in (
        NOISE.astype(np.uint16) * 257,
        NOISE / 255,
        NOISE.astype(int),
        np.dstack([NOISE, NOISE[..., :1] | 255]),
    ):
        assert np.array_equal(as_rgb(array), NOISE)
    with pytest.raises(UserError, match=r"not \[3, 96, 160\]"):
        as_rgb(NOISE.transpose(2, 0, 1))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize(("long_side", "width"), [(None, 160), (81, 160), (80, 80), (40, 40), (5, 20)])
def test_a_jpeg_shrinks_no_further_than_asked(tmp_path, mode, long_side, width):
    Image.new("RGB", (160, 96), (200, 0, 0)).convert(mode).save(path := tmp_path / "a.jpg")
    pixels, size = read_image(path, long_side)
    assert (pixels.shape[1], size) == (width, (160, 96))
    assert pixels[0, 0].tolist() == pytest.approx([200, 0, 0], abs=3)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_cut_short_loads_as_far_as_it_goes(tmp_path, progressive):
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole, content = read_image(path)[0], path.read_bytes()
    for length in range(len(content) // 2, len(content), 23):
        path.write_bytes(content[:length])
        assert np.corrcoef(read_image(path)[0][:16].ravel(), whole[:16].ravel())[0, 1] > 0.5


def huge_jpeg(side):
    content = picture()
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", side, side) + content[at + 4 :]


@pytest.mark.parametrize("reader", [read_header, read_image])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", b"", "not an image"),
        ("a.jpg", picture()[:170], "cut short"),
        ("a.png", picture(kind="PNG")[:-60], "cut short"),
        ("a.heic", b"\0\0\0\x18ftypheic", "not an image"),
        ("a.jpg", huge_jpeg(16_000), "limit"),
        ("a.ppm", b"P6 60000 60000 255 ", "limit"),
    ],
    ids=["empty", "header only", "short png", "heic", "huge jpeg", "huge ppm"],
)
def test_an_unreadable_image_is_named(tmp_path, reader, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}") as caught:
        reader(tmp_path / name)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
