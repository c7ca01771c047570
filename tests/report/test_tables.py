from dataclasses import replace

from rich.console import Console

from detector.metrics.scores import score
from detector.report.tables import summary_table
from tests.metrics.scenes import found, record, square


def printed(scores):
    console = Console(width=80)
    with console.capture() as capture:
        console.print(summary_table(scores))
    return " ".join(capture.get().split())


def test_names_are_not_markup_and_the_cap_is_mentioned_only_when_it_matters():
    scores = score([record((0, square(0)))], [found((0, square(0), 0.9))], ["[/b]"])
    assert "all 1" + " 1.000" * 5 + " 95% interval: AP 0.05 to 1.00" in printed(scores)
    assert "COCO AP counts" not in printed(scores)
    assert "[/b] 1 1.000" in printed(scores)
    assert "left out 3 correct" in printed(replace(scores, hits_over_cap=3))
    assert "counts 250 detections" in printed(replace(scores, coco_cap=250))


def test_a_class_without_boxes_has_a_row():
    text = printed(score([record((0, square(0)))], [found()], ["cat", "[b]dog"]))
    assert "[b]dog 0 - - - - -" in text
    assert "having no boxes in these images: [b]dog" in text


def test_of_many_classes_the_weakest_are_shown():
    objects = [(label, square(label)) for label in range(40)]
    text = printed(score([record(*objects)], [found((0, square(0), 0.9))], ["strong", *(f"c{n}" for n in range(39))]))
    assert "30 weakest of 40" in text
    assert "strong" not in text
