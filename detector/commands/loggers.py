"""From the `logger.*` keys to Lightning's loggers."""

import json
from pathlib import Path

from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf

from detector.commands.config import instantiated
from detector.files import write_json

RUN_IDS = "logger_runs.json"
ID_ARGUMENTS = {"wandb": "id", "mlflow": "run_id"}  # how each tracking service is told to carry on with a run


def make_loggers(cfg: DictConfig, out: Path) -> list[Logger]:
    """The tracking services' run ids are kept in the folder, so that a restart logs to the same run."""
    ids = json.loads((out / RUN_IDS).read_bytes()) if (out / RUN_IDS).exists() else {}
    loggers = []
    for name, node in (cfg.get("logger") or {}).items():
        earlier = {ID_ARGUMENTS[name]: ids[name]} if name in ids else {}
        loggers.append(logger := instantiated({**node, **earlier}, f"logger.{name}"))
        if name in ID_ARGUMENTS and not earlier:
            logger.log_hyperparams(OmegaConf.to_container(cfg) | {"logger": None})  # type: ignore[operator]
            ids[name] = logger.version
            write_json(out / RUN_IDS, ids)
    return loggers
