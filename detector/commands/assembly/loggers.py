"""Builds Lightning's loggers from the `logger.*` keys."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.loggers import Logger, WandbLogger
from omegaconf import DictConfig, OmegaConf

from detector.commands.config import instantiated
from detector.files import write_json

RUN_IDS = "logger_runs.json"
ID_ARGUMENTS = {"wandb": "id", "mlflow": "run_id"}  # the argument that makes each tracking service continue a run


@contextmanager
def open_loggers(cfg: DictConfig, is_first_rank: bool) -> Iterator[list[Logger]]:
    """Yield the run's loggers. The tracking services' run ids are kept in `out`, so a restart logs to the same run."""
    ids_file = Path(cfg.out, RUN_IDS)
    ids = json.loads(ids_file.read_bytes()) if ids_file.exists() else {}
    loggers = []
    try:
        for name, node in (cfg.get("logger") or {}).items():
            if name in ids:
                node = OmegaConf.merge(node, {ID_ARGUMENTS[name]: ids[name]})
            loggers.append(logger := instantiated(node, f"logger.{name}"))
            if name in ID_ARGUMENTS and name not in ids and is_first_rank:
                logger.log_hyperparams(OmegaConf.to_container(cfg) | {"logger": None})  # type: ignore[operator]
                ids[name] = logger.version
                write_json(ids_file, ids)
        yield loggers
    finally:
        for logger in loggers:
            if isinstance(logger, WandbLogger):  # it would hand its open run to the next logger in this process
                logger.experiment.finish()
