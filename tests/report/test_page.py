import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from detector.metrics.matching import match
from detector.metrics.scores import score
from detector.report.galleries import miss_tiles
from detector.report.page import write_report
from tests.metrics.scenes import CAT, CLASSES, DOG, found, random_split, record, square

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, out, records, detections, classes, history=(), title="run"):
        super().__init__()
        write_report(out, title, records, detections, classes, score(records, detections, classes), history)
        self.tags, self.sources, self.text = [], [], ""
        self.feed((out / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.sources += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def validations(*maps):
    return [{"step": step, "minutes": step, "map": value, "map_50": value} for step, value in enumerate(maps)]


def test_names_stay_text_and_the_page_stands_alone(tmp_path):
    names = ('<u>&"', "=1+1", r"_$\bad$ 猫")
    Image.new("RGB", (640, 480)).save(photo := tmp_path / "a&amp;.png")
    records, detections = random_split(0, classes=names)
    losses = [{"step": n, "minutes": n / 9, "loss": 9 / n, "box": 1, "objectness": np.nan, "class": 0} for n in (1, 2)]
    records = [replace(image, path=photo) for image in records]
    page = Page(tmp_path, records, detections, names, losses + validations(0.1), title="<u>run")
    assert all(name in page.text for name in (*names, "<u>run", photo.name))
    assert "u" not in page.tags
    kinds = [source.partition(";")[0] for source in page.sources if source != "suspects.csv"]
    assert (set(kinds), kinds.count("data:image/svg+xml")) == ({"data:image/svg+xml", "data:image/jpeg"}, 3)
    assert "\n'=1+1," in (tmp_path / "per_class.csv").read_text("utf-8")


def test_the_costliest_error_leads_the_advice(tmp_path):
    truth = record(*((CAT, square(place)) for place in range(4)), (DOG, square(4)))
    answer = found(*((DOG if place < 2 else CAT, square(place), 0.9) for place in range(4)), (DOG, square(4), 0.5))
    text = Page(tmp_path, [truth], [answer], CLASSES).text
    advice = text.partition("What to fix")[2].strip()
    assert advice.startswith("Wrong class: mending these would add 0.583 to mAP50. Most often, cat is taken for dog")
    assert "finds 60% of the objects (3 of 5)" in text
    assert "having no boxes here: bird" in text
    assert "1.png (cannot be read)" in text


@pytest.mark.parametrize(
    ("maps", "finding"),
    [((0.1, 0.2, 0.3), "still rising"), ((0.1, 0.5, 0.3), "peaked at 0.500"), ((0.1, 0.3, 0.3), "No kind of error")],
)
def test_one_class_and_its_history(tmp_path, maps, finding):
    page = Page(tmp_path, [record((CAT, square(0)))], [found((CAT, square(0), 0.9))], ["cat"], validations(*maps))
    assert finding in page.text
    assert "Worst misses" not in page.text
    assert "below" not in page.text
    assert "Wrong class" not in page.text


@pytest.mark.parametrize(
    ("truth", "headline"), [(record(), "Nothing to judge by"), (record((CAT, square(0))), "Not working yet")]
)
def test_no_detections(tmp_path, truth, headline):
    assert headline in Page(tmp_path, [truth], [found()], CLASSES).text


def test_600_classes_make_a_bounded_page(tmp_path):
    names = [f"class {label}" for label in range(600)]
    page = Page(tmp_path, *random_split(0, images=40, boxes=40, classes=names), names)
    assert page.tags.count("tr") < 140
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_a_close_up_frames_its_object_in_a_large_photo(tmp_path):
    photo = Image.new("RGB", (4000, 3000))
    photo.paste("blue", box := (3000, 500, 3600, 950))
    photo.save(tmp_path / "large.jpg")
    truth = replace(record((CAT, box)), path=tmp_path / "large.jpg", width=4000, height=3000)
    [tile] = miss_tiles(match([truth], [found()]), CLASSES, conf=0.25)
    pixels = np.asarray(Image.open(io.BytesIO(tile.jpeg)))
    below_caption = slice(len(pixels) // 2, None)
    blue, green = (np.argwhere(pixels[below_caption, :, channel] > 150) for channel in (2, 1))
    np.testing.assert_allclose([blue.min(0), blue.max(0)], [green.min(0), green.max(0)], atol=3)
