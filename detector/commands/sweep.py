"""Multirun. Hydra's sweeper chooses the jobs and its launcher places them; each then runs as a fresh process.

Run inside the launcher, a job's DDP ranks would each repeat the whole sweep's command line.
"""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from rich.box import SIMPLE
from rich.table import Table

from detector.commands import runs
from detector.commands.config import CONF, PATH_KEYS, explained, overrides, quoted
from detector.console import console, say, warn
from detector.errors import UserError
from detector.files import RUNS, new_folder, write_json
from detector.report.spreadsheet import write_csv

OVERRIDES = "overrides.json"


def sweep(arguments: Sequence[str]) -> None:
    """Run every job that has not finished in `out` yet, and rank them all."""
    named = [argument.removeprefix("out=") for argument in arguments if argument.startswith("out=")]
    out = Path(named[-1].strip("'\"")).expanduser() if named else None
    if out is None and (job_id := os.environ.get("SLURM_JOB_ID")):  # so that a requeued sweep finds its jobs again
        out = RUNS / f"sweep-slurm-{job_id}"
    if out is None or not (out / ".hydra").is_dir():
        out = new_folder(out, "sweep")
    words = overrides([*(_swept_paths(a) for a in arguments if not a.startswith("out=")), f"out={out}"])
    # Hydra offers multirun only as a command line, and hides errors behind its own report unless told not to.
    try:
        with (
            patch.object(sys, "argv", ["detector", "--multirun", *words]),
            patch.dict("os.environ", HYDRA_FULL_ERROR="1"),
            explained("train"),
        ):
            hydra.main(str(CONF), "train", version_base="1.3")(job)()
    finally:
        rows = _ranking(out)
    if failed := sum(row["map"] is None for row in rows):
        raise UserError(
            f"{failed} of {len(rows)} jobs did not finish. The same command with out={out} tries them again."
        )


def job(cfg: DictConfig) -> float:
    """Run one job, unless it has finished before. Returns its validation mAP; 0 if it failed."""
    cfg = runs.with_absolute_paths(cfg)
    folder = Path(cfg.out) / f"job-{runs.fingerprint(cfg)}"
    typed_in = (word.lstrip("+").partition("=") for word in HydraConfig.get().overrides.task)
    settings = {key: value for key, _, value in typed_in if key != "out"}
    description = " ".join(f"{key}={value}" for key, value in settings.items())
    if (folder / runs.METRICS).exists():
        say(f"\nAlready finished in {folder}: {description}")
    else:
        say(f"\nJob {HydraConfig.get().job.num + 1}, in {folder}: {description}")
        folder.mkdir(exist_ok=True)
        write_json(folder / OVERRIDES, settings)
        runs.write_config(cfg, folder)
        status, stopped = runs.run_apart(folder)
        if stopped:
            say(f"The same command with out={folder.parent} carries the sweep on.")
            raise KeyboardInterrupt
        if status:
            warn(f"The job in {folder} failed with status {status}. The sweep goes on.")
    return _scores(folder)["map"] or 0.0


def _swept_paths(argument: str) -> str:
    """`data.root=a,b` is two data sets, unless that is the name of one."""
    key, _, value = argument.partition("=")
    if key not in PATH_KEYS or "," not in value or Path(value).exists() or re.match("""['"[]""", value):
        return argument
    return f"{key}=" + ",".join(quoted(f"{key}={path}").partition("=")[2] for path in value.split(","))


def _scores(folder: Path) -> dict[str, float | None]:
    metrics = json.loads((folder / runs.METRICS).read_bytes()) if (folder / runs.METRICS).exists() else {}
    return {key: metrics.get(key) for key in ("map", "map_50")}


def _ranking(out: Path) -> list[dict[str, Any]]:
    """Write and print the table of the jobs in `out`, best first."""
    jobs = {file.parent: json.loads(file.read_bytes()) for file in sorted(out.glob(f"job-*/{OVERRIDES}"))}
    rows = [settings | _scores(folder) | {"folder": str(folder)} for folder, settings in jobs.items()]
    rows.sort(key=lambda row: -1 if row["map"] is None else row["map"], reverse=True)
    if not rows:
        return rows
    write_csv(out / "sweep.csv", [row | {"status": "unfinished" if row["map"] is None else "finished"} for row in rows])
    swept = [key for key in {key: None for own in jobs.values() for key in own} if len({r.get(key) for r in rows}) > 1]
    table = Table(
        *swept, "mAP", "mAP50", "folder", box=SIMPLE, caption=f"Validation scores; also in {out / 'sweep.csv'}"
    )
    for row in rows:
        scores = ("failed" if row[key] is None else f"{row[key]:.3f}" for key in ("map", "map_50"))
        table.add_row(*(_short(row.get(key, "")) for key in swept), *scores, Path(row["folder"]).name)
    console.print(table, soft_wrap=False)
    return rows


def _short(value: str) -> str:
    """A search draws numbers with sixteen digits."""
    return f"{float(value):.3g}" if re.fullmatch(r"\d\.\d{7,}(e-\d+)?", value) else value
