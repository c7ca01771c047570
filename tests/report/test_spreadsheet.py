import csv

import pytest

from detector.report.spreadsheet import write_csv


def written(tmp_path, *rows):
    write_csv(tmp_path / "table.csv", rows)
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-1+1", "@SUM(A1)", " =1", "\tx"])
def test_formulas_stay_text(tmp_path, text):
    assert written(tmp_path, {text: text}) == [[f"'{text}"], [f"'{text}"]]


@pytest.mark.parametrize("value", [-1, 0.25, "-1e-3", '<b>&", 猫\nx'])
def test_numbers_and_plain_text_are_unchanged(tmp_path, value):
    assert written(tmp_path, {"a": value}) == [["a"], [str(value)]]


def test_rows_may_differ_in_their_keys(tmp_path):
    assert written(tmp_path, {"a": 1}, {"b": 2, "a": None}) == [["a", "b"], ["1", ""], ["", "2"]]
