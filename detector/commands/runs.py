"""A training run's folder: claiming it, finding it again, and running it in a process of its own."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from detector.commands.config import PATH_KEYS
from detector.errors import UserError
from detector.files import BEST, RUNS, atomic, new_folder

CONFIG, METRICS = "config.yaml", "metrics.json"  # the second is written last, and so marks a finished run
PLACE_KEYS = ("out", "resume", "trainer", "logger", "save_minutes")  # where a run happens, not what it learns
FIXED_KEYS = {
    "out",
    "experiment",
    "weights",
    "size",
    "letterbox",
    "tile",
    "freeze",
    "batch_size",
    "optim",
    "optim.muon",
}


def command_line(*arguments: object) -> str:
    """A command for the user to paste, in the form in which this one was typed."""
    command, *rest = words = [str(argument) for argument in arguments]
    if (script := Path(sys.argv[0])).parent.name == "scripts" and script.suffix == ".py":
        words = ["python", str(script.with_stem(command)), *rest]
    else:
        words = ["detector", *words]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def with_absolute_paths(cfg: DictConfig) -> DictConfig:
    """So that the run can be resumed from any working folder."""
    cfg = cfg.copy()
    for key in {*PATH_KEYS, "model.pretrained"} - {"out", "resume"}:
        if isinstance(value := OmegaConf.select(cfg, key), str) and (path := Path(value).expanduser()).exists():
            # The readers look under the root first, and beside a link rather than beside its target.
            under_root = key.startswith("data.") and key != "data.root" and Path(str(cfg.data.root), path).exists()
            OmegaConf.update(cfg, key, value if under_root else os.path.abspath(path))
    return cfg


def identity(cfg: DictConfig) -> dict[Any, Any]:
    """What must be equal for two configs to be the same run."""
    plain = OmegaConf.to_container(cfg)
    assert isinstance(plain, dict)
    placement = ("accelerator", "devices", "num_nodes")
    trainer = {key: value for key, value in plain["trainer"].items() if key not in placement}
    return {key: value for key, value in plain.items() if key not in PLACE_KEYS} | {"trainer": trainer}


def saved_config(folder: Path) -> DictConfig:
    try:
        cfg = OmegaConf.load(folder / CONFIG)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{folder} is not a run's folder: it holds no readable {CONFIG}.") from error
    if not isinstance(cfg, DictConfig) or not cfg.keys() >= {"assigner", "augment", "trainer"}:
        raise UserError(f"{folder} is not a run's folder: its {CONFIG} is another program's. Choose another.")
    return cfg


def resumed(cfg: DictConfig, arguments: Sequence[str]) -> DictConfig:
    """The config of the run that `cfg.resume` names, with whatever else the arguments set."""
    folder = Path(cfg.resume).expanduser()
    saved = saved_config(folder := folder.parent if folder.is_file() else folder)
    for key in {argument.partition("=")[0].lstrip("+~") for argument in arguments}:
        if key in FIXED_KEYS or key.split(".")[0] == "model":
            raise UserError(f"A resumed run keeps its own {key}. To start a new run from its model, use weights=.")
        OmegaConf.update(saved, key, OmegaConf.select(cfg, key), merge=False, force_add=True)
    saved.out = saved.resume = str(folder)
    return saved


def unfinished_run(cfg: DictConfig) -> Path | None:
    """The folder to carry on in: the one named by `resume`, or an `out` in which this very run was cut short."""
    if not (folder := wanted_folder(cfg)) or not (folder / CONFIG).is_file():
        return None
    if (folder / METRICS).exists():
        raise UserError(
            f"{folder} holds a finished run, which is never overwritten. "
            f"Choose another out=, and to train its model further add weights={folder / BEST}."
        )
    if cfg.resume or identity(saved_config(folder)) == identity(cfg):
        return folder
    if not any(folder.glob("*.ckpt")):  # a run that failed before it had learnt anything
        return folder
    raise UserError(f"{folder} holds an unfinished run with other settings. Choose another out=, or resume={folder}.")


def wanted_folder(cfg: DictConfig) -> Path | None:
    """SLURM starts a requeued job with the same command and the same number, which therefore names its folder."""
    if cfg.out is None and (job := os.environ.get("SLURM_JOB_ID")):
        return RUNS / f"train-slurm-{job}-{fingerprint(cfg)}"
    return None if cfg.out is None else Path(str(cfg.out)).expanduser()


def fingerprint(cfg: DictConfig) -> str:
    return sha256(json.dumps(identity(cfg), sort_keys=True).encode()).hexdigest()[:8]


def claim_folder(cfg: DictConfig) -> Path:
    return unfinished_run(cfg) or new_folder(wanted_folder(cfg), "train")


def write_config(cfg: DictConfig, folder: Path) -> None:
    """Loggers keep their `${out}`, so that the folder can be moved, and what they take from the environment."""
    cfg.out = str(folder)
    plain = OmegaConf.to_container(cfg, resolve=True)
    assert isinstance(plain, dict)
    plain |= {"resume": None, "logger": OmegaConf.to_container(cfg.logger) if cfg.get("logger") else {}}
    with atomic(folder / CONFIG) as file:
        file.write(OmegaConf.to_yaml(plain).encode())


def run_apart(folder: Path) -> tuple[int, bool]:
    """Train the run in `folder` in a fresh process, whose command line Lightning can repeat for each rank.

    Returns:
        Its status, and whether we were asked to stop meanwhile. It is then told so, and given time to save.
    """
    stopped = threading.Event()
    with subprocess.Popen([sys.executable, "-m", "detector", "train", f"resume={folder}"]) as process:

        def pass_on(*_: object) -> None:
            stopped.set()
            if os.name != "nt":  # there this would kill it, and Ctrl-C has reached it anyway
                process.terminate()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            return process.wait(), stopped.is_set()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
