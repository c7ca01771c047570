"""Brings a checkpoint of an earlier format version up to the current one."""

from typing import Any


def from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return a version 1 checkpoint as version 2.

    `spec` and `weights` are the same in both. Version 1 kept the state of a stopped run under `training`, where
    version 2 has Lightning's own keys.
    """
    upgraded = {"format_version": 2, "spec": content["spec"], "weights": content["weights"]}
    if "training" not in content:
        return upgraded
    training = content["training"]
    steps = training["clock"]["step"]
    state_dict = {f"network.{name}": tensor for name, tensor in training["weights"].items()}
    state_dict |= {f"ema.{name}": tensor for name, tensor in content["weights"].items()}
    return upgraded | {
        "pytorch-lightning_version": "2.6.0",
        "state_dict": state_dict,
        "global_step": steps,
        "batches_done": steps,
        "optimizer_states": [{"state": _joined_states(training["optimizers"])}],
        "lr_schedulers": [{}],
        "callbacks": {
            "TimeBudget": {"seconds": training["clock"]["seconds"], "validation_seconds": None},
            "History": {"rows": training["history"]},
        },
        **({"MixedPrecision": training["scaler"]} if training["scaler"] else {}),
    }


def _joined_states(optimizers: list[dict[int, Any]]) -> dict[int, Any]:
    """Join the states of AdamW and Muon into that of one optimiser, which lists the parameters in the same order.

    The backbone's parameters come first, and have no state until it starts to train. So the states are numbered from
    the end, with negative indices.
    """
    states = [optimizer[index] for optimizer in optimizers for index in sorted(optimizer)]
    return dict(enumerate(states, start=-len(states)))
