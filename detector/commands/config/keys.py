"""Finds the keys that a command would ignore, and says which key the user probably meant."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detector.commands.config.building import plain

# The keys of these groups are the arguments of a class, which checks them when it is built.
OPEN_GROUPS = {"assigner", "augment", "callbacks", "logger", "loss", "trainer"}

EARLY_STOPPING = (
    "+callbacks.early_stopping={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:map,mode:max,patience:N}"
)
# Our key, and the names that other detection tools have for it. The first row whose key the command has is used.
SYNONYMS = {
    "size": "imgsz img img_size image_size input_size resolution",
    "batch_size": "batch bs batchsize",
    "epochs": "epoch max_epochs num_epochs n_epochs",
    "minutes": "time max_time hours",
    "optim.lr": "lr0 learning_rate base_lr",
    "optim.decay_share": "lrf cos_lr lr_scheduler scheduler",
    "optim.backbone_share": "lr_encoder lr_backbone backbone_lr",
    "optim.warmup_steps": "warmup warmup_epochs",
    "optim.muon": "optimizer optimiser",
    "optim.ema_share": "ema use_ema ema_decay",
    "device": "devices gpu gpus accelerator",
    "trainer.devices": "device gpu gpus",
    "precision": "half fp16 amp",
    "trainer.precision": "half fp16 amp",
    "data.root": "data dataset dataset_dir data_dir data_path source",
    "data.workers": "num_workers n_cpu",
    "data.cache_gb": "cache",
    "data.rectangular": "rect",
    "data.calm_share": "close_mosaic",
    "data.val_share": "val_split val_fraction",
    "source": "input image images video",
    "weights": "model checkpoint ckpt ckpt_path pretrain_weights",
    "teacher": "distill distill_model teacher_model",
    "unlabelled": "unlabeled",
    "resume": "resume_from resume_from_checkpoint",
    "out": "project name output output_dir save_dir work_dir exist_ok",
    "conf": "conf_thres confidence threshold score_thr",
    "nms_iou": "iou iou_thres nms_thres",
    "every": "vid_stride",
    "labels": "save_txt",
    "pictures": "save",
    "augment.flip.p": "fliplr",
    "augment.mosaic.p": "mosaic",
    "augment.mixup.p": "mixup",
    "augment.place.zoom": "scale",
    "augment.place.shift": "translate",
    "augment.colour.hue": "hsv_h",
    "augment.colour.saturation": "hsv_s",
    "augment.colour.brightness": "hsv_v",
    "loss.box_weight": "box",
    "loss.class_weight": "cls",
    "loss.objectness_weight": "obj",
    "loss.focal_gamma": "fl_gamma",
}
# The same, for settings of training that conf/ does not list.
TRAINING_SYNONYMS = {
    EARLY_STOPPING: "patience early_stopping early_stopping_patience",
    "trainer.accumulate_grad_batches=N": "accumulate grad_accum_steps accumulate_grad_batches nbs",
    "trainer.max_steps=N": "max_steps max_iter max_iters",
    "trainer.deterministic=true": "deterministic",
    "+augment.flip_vertically={_target_:albumentations.VerticalFlip,p:0.5}": "flipud",
    "+augment.rotate={_target_:albumentations.Rotate,limit:N}": "degrees",
}


def unknown_key_message(command: str, key: str, defaults: Mapping[str, Any]) -> str:
    """Return one line that refuses `key`, and names the key that the user probably meant.

    Args:
        command: The command, such as "train".
        key: The dotted key that nothing reads.
        defaults: The command's default config, as nested dicts.
    """
    message = f"{command} has no key {key}. {_advice(command, key, list(all_keys(defaults)))}"
    if is_in_open_group(key, defaults):
        message += f" To add an argument that the config does not list, write +{key}=..."
    return message


def _advice(command: str, key: str, known: list[str]) -> str:
    name = key.rpartition(".")[2].lower()
    if "." in key and (close := get_close_matches(key, known, n=1, cutoff=0.85)):
        return f"Did you mean {close[0]}?"
    for ours, theirs in SYNONYMS.items():
        if name in theirs.split() and ours in known:
            return f"Did you mean {ours}?"
    for argument, theirs in TRAINING_SYNONYMS.items():
        if name in theirs.split() and command == "train":
            return f"Write '{argument}'."
    same_name = [other for other in known if other.rpartition(".")[2] == name]
    if close := get_close_matches(key, same_name, n=1, cutoff=0) or get_close_matches(key, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"`detector {command} --help` lists the keys."


def all_keys(node: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of every group and every value in nested dicts."""
    for name, value in node.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from all_keys(value, f"{prefix}{name}.")


def leaves(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of everything in nested dicts that holds no further keys."""
    for name, value in node.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def is_in_open_group(key: str, defaults: Mapping[str, Any]) -> bool:
    """Say whether `key` is under one of the `OPEN_GROUPS` that the command has."""
    group = key.partition(".")[0]
    return group in OPEN_GROUPS and group in defaults


def unread_keys(cfg: DictConfig, defaults: Mapping[str, Any]) -> list[str]:
    """Return the keys of `cfg` that are not in `defaults`, and that no other key refers to with `${...}`."""
    keys = [key for key, _ in leaves(unresolved(cfg))]
    added = [key for key in keys if not _is_known(key, defaults)]
    known = [key for key in keys if key not in added]
    return [key for key in added if not _is_referred_to(key, cfg, known)]


def unresolved(cfg: DictConfig) -> dict[Any, Any]:
    """Return the config as nested dicts, in which each `${...}` is still text."""
    values = OmegaConf.to_container(cfg, enum_to_str=True)
    assert isinstance(values, dict)
    return values


def _is_known(key: str, defaults: Mapping[str, Any]) -> bool:
    if is_in_open_group(key, defaults):
        return True
    node: Any = defaults
    for name in key.split("."):
        if not isinstance(node, dict) or not node:  # the rest is part of a value, such as a class in data.rename
            return True
        if name not in node:
            return False
        node = node[name]
    return True


def _is_referred_to(key: str, cfg: DictConfig, readers: list[str]) -> bool:
    """Make `key` fail when it is read, and see whether any of the `readers` then fails.

    This finds every form of reference: relative, nested, through other keys, and through resolvers.
    """
    trap, probe = "no_resolver_has_this_name", deepcopy(cfg)
    OmegaConf.update(probe, key, f"${{{trap}:}}", merge=False, force_add=True)
    for reader in readers:
        try:
            plain(OmegaConf.select(probe, reader))
        except OmegaConfBaseException as error:
            if trap in str(error):
                return True
    return False
