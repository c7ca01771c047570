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
    assert printed(scores).endswith("all 1" + " 1.000" * 5)
    assert "[/b] 1 1.000" in printed(scores)
    assert "left out 3 correct" in printed(replace(scores, hits_over_cap=3))
    assert "counts 250 detections" in printed(replace(scores, coco_cap=250))


def test_of_many_classes_the_weakest_are_shown():
    objects = [(label, square(label)) for label in range(40)]
    text = printed(score([record(*objects)], [found((0, square(0), 0.9))], ["strong", *(f"c{n}" for n in range(39))]))
    assert "30 weakest of 40" in text
    assert "strong" not in text
