import numpy as np
import pytest

from detector.media import fonts
from detector.media.drawing import colour_of, contact_sheet, draw

BLACK = np.zeros((100, 200, 3), np.uint8)


def test_an_outline_lies_on_the_box_in_its_label_s_colour():
    drawn = draw(BLACK, np.array([[20, 30, 80, 90]]), np.array([3]), [""])
    outline = np.zeros((100, 200), bool)
    outline[30:90, 20:80] = True
    outline[31:89, 21:79] = False
    assert np.array_equal((drawn == colour_of(3)).all(axis=2), outline)
    assert not BLACK.any()


def test_letters_beyond_ascii_are_drawn_as_themselves():
    pictures = {draw(BLACK, np.array([[20, 30, 80, 90]]), [0], [text]).tobytes() for text in ("кот", "пёс", "???")}
    assert len(pictures) == 3


@pytest.mark.parametrize("names", [("猫", "狗"), ("고양", "강아"), ("แมว", "หมา"), ("गाय", "मोर")])
def test_names_in_any_script_can_be_told_apart(names):
    first, second = (draw(BLACK, np.array([[20, 30, 80, 90]]), [0], [name]) for name in names)
    assert (first != second).any()


def test_a_script_that_no_font_has_is_spelt_in_latin_letters(monkeypatch):
    monkeypatch.setattr(fonts, "_font_file", lambda _: None)
    assert fonts.legible("ねこ ü 0.50", 12)[0] == "neko ü 0.50"


def test_a_trail_is_drawn_in_the_colour_of_its_box():
    drawn = draw(BLACK, np.array([[100, 30, 160, 90]]), [3], [""], [np.array([[10, 60], [130, 60]])])
    np.testing.assert_allclose(drawn[60, 50], colour_of(3), atol=30)


def test_a_caption_stays_inside_the_picture():
    assert draw(BLACK, np.array([[198, -5, 300, 2]]), [0], ["a caption"])[0, 160:].all()
    assert draw(BLACK[:3, :3], np.array([[3, 3, 3, 3]]), [0], ["longer than the picture"]).shape == (3, 3, 3)


def test_a_sheet_holds_every_picture():
    sheet = contact_sheet([BLACK + shade for shade in (50, 100, 150)], cell=100, gap=0)
    assert sheet.shape == (100, 200, 3)
    assert sheet[[25, 25, 75], [50, 150, 50], 0].tolist() == [50, 100, 150]
