"""Ranks the jobs of a sweep by validation mAP, as far as the validation set can tell them apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.box import SIMPLE
from rich.table import Table

from detector.console import console, say
from detector.report.spreadsheet import write_csv


@dataclass(frozen=True)
class Trial:
    """One job of a sweep. Its scores are None until it has finished."""

    folder: Path
    settings: dict[str, str]  # its overrides, as they were typed
    map: float | None = None
    map_50: float | None = None
    interval: Sequence[float] | None = None  # the two ends of the 95% interval of `map`


def ranked(trials: Sequence[Trial]) -> list[tuple[int | None, Trial]]:
    """Return the trials best first, each with its rank. The unfinished ones come last, and have no rank.

    A trial shares the rank of a better one if its mAP lies within that one's interval.
    """
    finished = [(trial.map, trial) for trial in trials if trial.map is not None]
    finished.sort(key=lambda pair: pair[0], reverse=True)
    result: list[tuple[int | None, Trial]] = []
    rank, lowest_of_rank = 0, float("inf")
    for position, (score, trial) in enumerate(finished, start=1):
        if score < lowest_of_rank:
            rank, lowest_of_rank = position, trial.interval[0] if trial.interval else score
        result.append((rank, trial))
    return result + [(None, trial) for trial in trials if trial.map is None]


def report_sweep(out: Path, trials: Sequence[Trial]) -> None:
    """Print the ranking, and write it to sweep.csv in the folder `out`."""
    if not (ranking := ranked(trials)):
        return
    write_csv(out / "sweep.csv", [_csv_row(rank, trial) for rank, trial in ranking])
    keys = dict.fromkeys(key for trial in trials for key in trial.settings)
    swept = [key for key in keys if len({trial.settings.get(key) for trial in trials}) > 1]
    caption = f"Validation scores; also in {out / 'sweep.csv'}"
    table = Table("rank", *swept, "mAP", "95% interval", "mAP50", "folder", box=SIMPLE, caption=caption)
    for rank, trial in ranking:
        interval = " to ".join(f"{end:.2f}" for end in trial.interval or ())
        scores = (f"{trial.map:.3f}", interval, f"{trial.map_50:.3f}") if rank else ("failed", "", "")
        settings = [_shortened(trial.settings.get(key, "")) for key in swept]
        table.add_row(str(rank or ""), *settings, *scores, trial.folder.name)
    console.print(table, soft_wrap=False)
    if len(best := [trial for rank, trial in ranking if rank == 1]) > 1:
        say(f"{len(best)} jobs share the first rank: the validation set is too small to say which of them is best.")


def _csv_row(rank: int | None, trial: Trial) -> dict[str, Any]:
    low, high = trial.interval or (None, None)
    status = "finished" if rank else "unfinished"
    scores = {"map": trial.map, "map_50": trial.map_50, "folder": str(trial.folder), "status": status}
    return trial.settings | scores | {"rank": rank, "map_low": low, "map_high": high}


def _shortened(value: str) -> str:
    """Round the numbers that a search draws, which have sixteen digits."""
    return f"{float(value):.3g}" if re.fullmatch(r"\d\.\d{7,}(e-\d+)?", value) else value
