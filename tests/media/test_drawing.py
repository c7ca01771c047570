import numpy as np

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


def test_a_caption_stays_inside_the_picture():
    assert draw(BLACK, np.array([[198, -5, 300, 2]]), [0], ["a caption"])[0, 160:].all()
    assert draw(BLACK[:3, :3], np.array([[3, 3, 3, 3]]), [0], ["longer than the picture"]).shape == (3, 3, 3)


def test_a_sheet_holds_every_picture():
    sheet = contact_sheet([BLACK + shade for shade in (50, 100, 150)], cell=100, gap=0)
    assert sheet.shape == (100, 200, 3)
    assert sheet[[25, 25, 75], [50, 150, 50], 0].tolist() == [50, 100, 150]
