"""A training run's folder: claiming it, finding it again, and running it in a process of its own."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from detector.commands.config import PATH_KEYS, literal, plain
from detector.commands.config.arguments import PATH_LIST_KEYS, TEACHING_KEYS, key_of, split_arguments
from detector.commands.saved_config import began_in_version_1, saved_config, with_version_1_defaults, write_config
from detector.errors import UserError
from detector.files import BEST, CONFIG, LAST, METRICS, RUNS, new_folder

PLACE_KEYS = ("out", "resume", "trainer", "logger", "save_minutes")  # where a run happens, not what it learns
PASSED_ON = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
FIXED_KEYS = {
    "out",
    "experiment",
    "weights",
    "teacher",
    "size",
    "letterbox",
    "tile",
    "freeze",
    "batch_size",
    "optim",
    "optim.muon",
}


def command_line(*arguments: object) -> str:
    """Return a command for the user to paste, in the form in which this one was typed."""
    command, *rest = words = [str(argument) for argument in arguments]
    if (script := Path(sys.argv[0])).parent.name == "scripts" and script.suffix == ".py":
        words = ["python", str(script.with_stem(command)), *rest]
    else:
        words = ["detector", *words]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def with_absolute_paths(cfg: DictConfig) -> DictConfig:
    """Return `cfg` with absolute paths, so that the run can be resumed from any working folder."""
    cfg = cfg.copy()
    roots = plain(cfg.data.root) if OmegaConf.is_list(cfg.data.root) else [cfg.data.root]

    def absolute(key: str, value: Any) -> Any:
        if not isinstance(value, str) or not (path := Path(value).expanduser()).exists():
            return literal(value) if isinstance(value, str) else value
        # The readers look under the root first, and beside a link rather than beside its target.
        may_be_under_root = key.startswith("data.") and key != "data.root"
        is_under_root = may_be_under_root and any(Path(str(root), path).exists() for root in roots)
        return literal(value if is_under_root else os.path.abspath(path))

    for key in {*PATH_KEYS, "model.pretrained"} - {"out", "resume"}:
        value = plain(OmegaConf.select(cfg, key))
        if key in PATH_LIST_KEYS and isinstance(value, list):
            OmegaConf.update(cfg, key, [absolute(key, path) for path in value], merge=False)
        elif isinstance(value, str):
            OmegaConf.update(cfg, key, absolute(key, value))
    return cfg


def with_own_paths(cfg: DictConfig, own: DictConfig) -> DictConfig:
    """Return the first rank's `cfg` with the paths that this rank was given, since its machine's may differ."""
    cfg, own = cfg.copy(), with_absolute_paths(own)
    for key in PATH_KEYS - {"out", "resume"}:
        if value := OmegaConf.select(own, key):
            OmegaConf.update(cfg, key, literal(value) if isinstance(value, str) else value, merge=False)
    return cfg


def identity(cfg: DictConfig) -> dict[Any, Any]:
    """Return the settings that must be equal for two configs to be the same run."""
    values: Any = OmegaConf.to_container(cfg)
    placement = ("accelerator", "devices", "num_nodes")
    trainer = {key: value for key, value in values["trainer"].items() if key not in placement}
    unset = {key for key in TEACHING_KEYS if values.get(key) is None}  # so that older runs keep their fingerprints
    return {key: value for key, value in values.items() if key not in {*PLACE_KEYS, *unset}} | {"trainer": trainer}


def is_same_run(folder: Path, cfg: DictConfig) -> bool:
    """Return whether the command that composed `cfg` began the run in `folder`, under this release or an earlier."""
    readings = [cfg, with_version_1_defaults(cfg)] if began_in_version_1(folder) else [cfg]
    return identity(saved_config(folder)) in map(identity, readings)


def folder_to_resume(cfg: DictConfig) -> Path:
    """Return the folder that `cfg.resume` names, or that holds the file which it names."""
    path = Path(cfg.resume).expanduser()
    return path.parent if path.is_file() or path.name == LAST else path


def resumed(cfg: DictConfig, arguments: Sequence[str]) -> DictConfig:
    """Return the config of the run that `cfg.resume` names, with whatever else the arguments set."""
    saved = saved_config(folder := folder_to_resume(cfg))
    saved.trainer.num_nodes = cfg.trainer.num_nodes  # this belongs to the way in which the command is launched
    as_written = OmegaConf.to_container(cfg)  # a `${...}` is to refer to the run's values, not to the defaults
    for key in map(key_of, split_arguments(arguments)[1]):
        if key in FIXED_KEYS or key.split(".")[0] == "model":
            raise UserError(f"A resumed run keeps its own {key}. To start a new run from its model, use weights=.")
        value: Any = as_written
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        OmegaConf.update(saved, key, value, merge=False, force_add=True)
    saved.out = saved.resume = literal(str(folder))
    return saved


def unfinished_run(cfg: DictConfig) -> Path | None:
    """Return the folder to continue in, if any: that of `resume`, or an `out` in which this same run was stopped."""
    if not (folder := wanted_folder(cfg)) or not (folder / CONFIG).is_file():
        return None
    if (folder / METRICS).exists():
        raise UserError(
            f"{folder} holds a finished run, which is never overwritten. "
            f"Choose another out=, and to train its model further add weights={folder / BEST}."
        )
    if cfg.resume or is_same_run(folder, cfg):
        return folder
    if not any(folder.glob("*.ckpt")):  # a run that failed before it had learnt anything
        return folder
    raise UserError(f"{folder} holds an unfinished run with other settings. Choose another out=, or resume={folder}.")


def wanted_folder(cfg: DictConfig) -> Path | None:
    """Return `out`. Under SLURM its default is named after the job, whose number stays the same when it is requeued."""
    if cfg.out is None and (job := os.environ.get("SLURM_JOB_ID")):
        return older_folder(cfg, RUNS.glob(f"train-slurm-{job}-*")) or RUNS / f"train-slurm-{job}-{fingerprint(cfg)}"
    return None if cfg.out is None else Path(str(cfg.out)).expanduser()


def older_folder(cfg: DictConfig, folders: Iterable[Path]) -> Path | None:
    """Find this same run among folders that an earlier release named, by a fingerprint of other keys than today's."""
    older = (folder for folder in folders if began_in_version_1(folder))
    return next((folder for folder in older if is_same_run(folder, cfg)), None)


def fingerprint(cfg: DictConfig) -> str:
    """Return a short hash of a run's `identity`."""
    return sha256(json.dumps(identity(cfg), sort_keys=True).encode()).hexdigest()[:8]


def claim_folder(cfg: DictConfig) -> Path:
    """Return the folder of an earlier start of this run, or else make a new one."""
    return unfinished_run(cfg) or new_folder(wanted_folder(cfg), "train")


@contextmanager
def working_in(cfg: DictConfig) -> Iterator[Path]:
    """Claim and lock the run's folder, and set `cfg.out` to it. Only the first rank does this, as only it writes."""
    out = claim_folder(cfg)
    cfg.out = literal(str(out))
    with locked(out):
        if not (out / CONFIG).exists():  # it marks the folder as a run's, which a second try may then use
            write_config(cfg, out)
        yield out


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keep other processes from training in `folder`."""
    try:
        return FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}. Stop it, or choose another out=.") from None


def run_apart(folder: Path) -> tuple[int, bool]:
    """Train the run in `folder` in a fresh process, whose command line Lightning can repeat for each rank.

    Returns:
        Its status, and whether we were asked to stop meanwhile. It is then told so, and given time to save.
    """
    stopped = threading.Event()
    with subprocess.Popen([sys.executable, "-m", "detector", "train", f"resume={folder}"]) as process:

        def pass_on(number: int, frame: object) -> None:
            stopped.set()
            if os.name != "nt":  # there this would kill it, and Ctrl-C has reached it anyway
                process.send_signal(signal.SIGTERM if number == signal.SIGINT else number)

        numbers = PASSED_ON if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            return process.wait(), stopped.is_set()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
