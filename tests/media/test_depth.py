import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from detector.media.images import as_rgb, read_header, read_image

RAMP = np.arange(256, dtype=np.uint8)[None].repeat(64, axis=0)
COLOUR = np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2])


def assert_shows(pixels, expected, tolerance=2):
    np.testing.assert_allclose(pixels, expected if expected.ndim == 3 else np.dstack([expected] * 3), atol=tolerance)


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
@pytest.mark.parametrize("picture", [RAMP, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("gain", "offset"),
    [(1, 0), (4, 0), (16, 0), (64, 0), (257, 0), (4, 7000), (6, 29_000)],
    ids=["8 bits", "10 bits", "12 bits", "14 bits", "16 bits", "14-bit thermal", "hundredths of a kelvin"],
)
def test_a_sensor_s_picture_keeps_its_contrast(tmp_path, suffix, picture, gain, offset):
    values = picture.astype(np.uint16) * gain + offset
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), values[..., ::-1] if values.ndim == 3 else values)
    assert_shows(read_image(path)[0], picture)
    assert np.array_equal(as_rgb(values), read_image(path)[0])


def test_dead_and_hot_pixels_do_not_set_the_scale():
    values = RAMP.astype(np.uint16) * 4 + 7000
    values[0, :2] = 0, 65535
    assert_shows(as_rgb(values)[1:], RAMP[1:])


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_are_clipped(white):
    values = COLOUR / 255 * white
    values[0, :4] = np.array([[1.07], [-0.05], [np.inf], [np.nan]]) * white
    pixels = as_rgb(values)
    assert np.array_equal(pixels[1:], COLOUR[1:])
    assert pixels[0, :4, 0].tolist() == [255, 0, 255, 0]


@pytest.mark.parametrize(("low", "high"), [(18.5, 37.2), (-20.5, 5.0), (291.3, 310.0), (-1, 1), (-1000, 2000)])
def test_temperatures_and_signed_values_are_spread_from_black_to_white(tmp_path, low, high):
    Image.fromarray(np.float32(low + RAMP / 255 * (high - low))).save(path := tmp_path / "a.tif")
    assert_shows(read_image(path)[0], RAMP)


@pytest.mark.parametrize("darkest", [0, 100])
def test_a_dull_picture_stays_dull_in_a_wider_type(darkest):
    dull = COLOUR // 8 + darkest
    for wider in (dull / 255, dull.astype(np.float32), dull.astype(int), dull * np.uint16(257), dull * np.uint16(256)):
        assert np.array_equal(as_rgb(wider), dull)


def test_alpha_has_a_scale_of_its_own():
    opaque = np.full((*RAMP.shape, 1), 65535, np.uint16)
    assert_shows(as_rgb(np.dstack([COLOUR.astype(np.uint16) * 4, opaque])), COLOUR)


def test_16_bit_colour_comes_out_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    metadata = [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(exif.tobytes().removeprefix(b"Exif\0\0"), np.uint8)]
    cv2.imwriteWithMetadata(str(path := tmp_path / "a.png"), COLOUR[..., ::-1].astype(np.uint16) * 4, *metadata)
    assert read_header(path).displayed == (64, 256)
    assert_shows(read_image(path)[0], np.rot90(COLOUR, -1))


@pytest.mark.parametrize(("picture", "kind"), [(COLOUR, np.float32), (COLOUR, np.float64), (RAMP, np.float64)])
def test_a_float_tiff_that_pillow_cannot_open_is_read(tmp_path, picture, kind):
    values = picture.astype(kind) / 255
    values[picture == 255] = 1.07
    uncompressed = [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    cv2.imwrite(str(path := tmp_path / "a.tif"), values[..., ::-1] if values.ndim == 3 else values, uncompressed)
    pixels, size = read_image(path)
    assert size == read_header(path).displayed == (256, 64)
    assert_shows(pixels, picture)
