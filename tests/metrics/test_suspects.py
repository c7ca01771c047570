import csv
from pathlib import Path

from detector.metrics.matching import match
from detector.metrics.scores import score
from detector.metrics.suspects import Fault, find_suspects
from detector.report.page import write_report
from detector.report.suspects import write_suspects
from tests.metrics.scenes import CAT, CLASSES, DOG, found, record, square

LABELS = [(CAT, square(0)), (DOG, square(1))]
ANSWER = found((CAT, square(0), 0.9), (DOG, square(1), 0.8), (CAT, square(1), 0.05), (DOG, square(7), 0.1))
SPOILT = {
    Fault.WRONG_CLASS: [(CAT, square(0)), (CAT, square(1))],
    Fault.SHIFTED_BOX: [(CAT, square(0, shift=5)), (DOG, square(1))],
    Fault.MISSING_BOX: [(CAT, square(0))],
    Fault.BOX_ON_NOTHING: [*LABELS, (DOG, square(5))],
}


def split(*spoilt):
    records = [record(*labels, id=n) for n, labels in enumerate([*spoilt, *[LABELS] * 20])]
    return records, [ANSWER] * len(records)


def test_each_fault_is_found_once_and_good_labels_are_left_alone():
    suspects = find_suspects(match(*split(*SPOILT.values())), 3)
    assert sorted((suspect.image, suspect.fault) for suspect in suspects) == list(enumerate(SPOILT))
    assert {suspect.fault for suspect in suspects[:2]} == {Fault.WRONG_CLASS, Fault.SHIFTED_BOX}
    assert [suspect.suspicion for suspect in suspects] == sorted((s.suspicion for s in suspects), reverse=True)


def test_an_image_with_several_faults_is_one_row_and_ranks_higher(tmp_path):
    write_suspects(tmp_path, match(*split(SPOILT[Fault.MISSING_BOX], [])), CLASSES)
    with (tmp_path / "suspects.csv").open(encoding="utf-8", newline="") as file:
        rows = [(Path(row["image"]).name, row["also"]) for row in csv.DictReader(file)]
    assert rows == [("1.png", "missing box at (30 0 40 10)"), ("0.png", "")]


def test_a_model_that_finds_nothing_accuses_no_label():
    records, _ = split()
    assert find_suspects(match(records, [found()] * len(records)), 3) == []


def test_difficult_objects_are_not_suspects():
    records, detections = split(LABELS)
    records[0] = record((CAT, square(0, shift=2)), (DOG, square(1)), (DOG, square(5)), ignore=[0, 2], id=0)
    assert find_suspects(match(records, detections), 3) == []


def test_the_file_names_the_image_and_the_reason_and_the_report_links_to_it(tmp_path):
    def written(*spoilt):
        records, detections = split(*spoilt)
        classes = ("=cat", *CLASSES[1:])
        write_report(tmp_path, "", records, detections, classes, score(records, detections, classes))
        with (tmp_path / "suspects.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file)), 'href="suspects.csv"' in (tmp_path / "report.html").read_text("utf-8")

    assert written() == ([], False)
    [row], is_linked = written(SPOILT[Fault.WRONG_CLASS])
    assert is_linked
    assert row["image"].endswith("0.png")
    assert [row[key] for key in ("problem", "label", "detected", "x1", "x2")] == [
        "wrong class",
        "'=cat",
        "dog",
        "30",
        "40",
    ]
    assert row["reason"] == "Labelled =cat, but the model finds dog with confidence 0.80."
