"""Multirun. Hydra's sweeper chooses the jobs and its launcher places them.

Each job then runs as a process of its own. Inside the launcher's process, Lightning would start each DDP rank with the
command line of the whole sweep.
"""

import json
import os
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf

from detector.commands import runs
from detector.commands.config.arguments import PATH_KEYS, key_of, quoted_path
from detector.commands.config.composing import (
    Request,
    check_keys,
    check_values,
    compose_with_hydra_node,
    explained,
    running_hydra,
)
from detector.commands.saved_config import chosen_values, write_config
from detector.commands.sweep.ranking import Trial, report_sweep
from detector.console import say, warn
from detector.errors import UserError
from detector.files import METRICS, RUNS, new_folder, write_json

OVERRIDES = "overrides.json"  # in each job's folder
HYDRA_FOLDER = ".hydra"  # in the sweep's folder


def sweep(arguments: Sequence[str]) -> None:
    """Run every job that has not finished in `out` yet, and rank them all.

    Args:
        arguments: The arguments of `detector train`, in which comma-separated values are swept.
    """
    request = _request(arguments)
    with explained("train"):
        parsed = OverridesParser.create().parse_overrides(list(request.overrides))
    # Composing one job first finds most mistakes before a folder is made or a job is submitted.
    first = compose_with_hydra_node(replace(request, overrides=_first_job(parsed)))
    HydraConfig.instance().set_config(first)
    check_values(OmegaConf.masked_copy(first, [str(key) for key in first if key != "hydra"]))
    swept = {override.key_or_group for override in parsed if override.is_sweep_override()}
    swept |= set(map(key_of, first.hydra.sweeper.get("params") or ()))

    out = _claim_folder(first.out)
    overrides = [word for word in request.overrides if key_of(word) != "out"]
    overrides += [f"out={quoted_path(str(out))}", f"hydra.sweep.dir={quoted_path(str(out / HYDRA_FOLDER))}"]
    overrides += ["hydra.mode=MULTIRUN"]
    try:
        with running_hydra(request.folders) as app, explained("train"):
            app.multirun(request.config_name, partial(job, swept=swept), overrides)
    finally:
        trials = [_trial(file.parent) for file in sorted(out.glob(f"job-*/{OVERRIDES}"))]
        report_sweep(out, trials)
    if failed := [trial for trial in trials if trial.map is None]:
        raise UserError(
            f"{len(failed)} of {len(trials)} jobs did not finish. The same command with out={out} tries them again."
        )


def _request(arguments: Sequence[str]) -> Request:
    """Read the arguments. `data.root=a,b` sweeps over two data sets, unless a folder has that very name."""
    request = Request.parse("train", arguments)
    overrides = list(request.overrides)
    for argument in arguments:
        key, _, value = argument.partition("=")
        is_several = "," in value and not os.path.exists(value) and not value.startswith(("'", '"', "["))
        if key in PATH_KEYS - {"out"} and is_several:
            overrides = [word for word in overrides if key_of(word) != key]
            paths = (path if path == "null" else quoted_path(path) for path in value.split(","))
            overrides.append(f"{key}={','.join(paths)}")
    return replace(request, overrides=tuple(overrides))


def _first_job(parsed: Sequence[Override]) -> tuple[str, ...]:
    """Return the overrides with each sweep replaced by its first value. A glob() is left to the default."""
    overrides = []
    for override in parsed:
        if isinstance(interval := override.value(), IntervalSweep):
            overrides.append(f"{override.get_key_element()}={interval.start}")
        elif override.is_sweep_override():
            if not isinstance(override.value(), Glob):
                overrides += [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()][:1]
        else:
            overrides.append(str(override.input_line))
    return tuple(overrides)


def _claim_folder(named: str | None) -> Path:
    """Return the folder of an earlier start of this sweep, or else make a new one."""
    out = Path(str(named)).expanduser() if named else None
    if out is None and (job_id := os.environ.get("SLURM_JOB_ID")):  # so that a requeued sweep finds its jobs again
        out = RUNS / f"sweep-slurm-{job_id}"
    if out is None or not (out / HYDRA_FOLDER).is_dir():
        out = new_folder(out, "sweep")
    (out / HYDRA_FOLDER).mkdir(exist_ok=True)
    return out


def job(cfg: DictConfig, swept: Collection[str] = ()) -> float:
    """Run one job, unless it has finished before. Return its validation mAP, or 0 if it failed.

    Args:
        cfg: The job's config, whose `out` is the folder of the sweep.
        swept: The keys that differ between the jobs.
    """
    check_keys("train", cfg)
    check_values(cfg)
    cfg = runs.with_absolute_paths(cfg)
    settings = {key_of(word): word.partition("=")[2].strip("'") for word in HydraConfig.get().overrides.task}
    del settings["out"]
    folder = Path(cfg.out) / _job_name(cfg, {key: settings[key] for key in swept})
    description = " ".join(f"{key}={value}" for key, value in settings.items())
    if (folder / METRICS).exists():
        say(f"\nAlready finished in {folder}: {description}")
    else:
        say(f"\nJob {HydraConfig.get().job.num + 1}, in {folder}: {description}")
        folder.mkdir(exist_ok=True)
        write_json(folder / OVERRIDES, settings)
        write_config(cfg, folder, chosen_values(folder))
        status, stopped = runs.run_apart(folder)
        if stopped:
            say(f"The same command with out={folder.parent} resumes the sweep.")
            raise KeyboardInterrupt
        if status:
            warn(f"The job in {folder} failed with status {status}. The sweep continues.")
    return _trial(folder).map or 0.0


def _trial(folder: Path) -> Trial:
    """Read a job's settings, and its scores if it has finished."""
    settings = json.loads((folder / OVERRIDES).read_bytes())
    if not (folder / METRICS).exists():
        return Trial(folder, settings)
    metrics = json.loads((folder / METRICS).read_bytes())
    return Trial(folder, settings, metrics["map"], metrics["map_50"], metrics.get("intervals", {}).get("map"))


def _job_name(cfg: DictConfig, swept: dict[str, str]) -> str:
    """Name a job by its settings, so that the same command finds it again.

    A run's fingerprint leaves out keys such as `trainer.devices`, so that it can resume on other hardware. Where such
    a key is swept, its value has to tell the jobs apart.
    """
    name = f"job-{runs.fingerprint(cfg)}"
    left_out = sorted((key, value) for key, value in swept.items() if not _is_in_fingerprint(cfg, key))
    if left_out:
        return f"{name}-{sha256(json.dumps(left_out).encode()).hexdigest()[:6]}"
    older = runs.older_folder(cfg, Path(cfg.out).glob("job-*"))
    return older.name if older else name


def _is_in_fingerprint(cfg: DictConfig, key: str) -> bool:
    changed = deepcopy(cfg)
    is_group = OmegaConf.is_dict(OmegaConf.select(cfg, key))
    OmegaConf.update(changed, f"{key}.changed" if is_group else key, "changed", merge=False, force_add=True)
    return runs.fingerprint(changed) != runs.fingerprint(cfg)
