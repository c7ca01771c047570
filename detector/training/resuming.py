"""Makes Lightning's loop counters say exactly where a checkpoint left off."""

from typing import Any


def set_loop_counters(checkpoint: dict[str, Any], batches_per_epoch: int) -> None:
    """Rewrite the counters in `checkpoint["loops"]` as those of a run that is about to load its next batch.

    Lightning saves its counters as they stand in the hook that saved, and for some hooks it resumes an epoch early or
    a batch late. Derived from the number of batches alone, they resume exactly from any checkpoint.
    """
    batches, steps = checkpoint["batches_done"], checkpoint["global_step"]
    epoch, batches_in_epoch = divmod(batches, batches_per_epoch)
    # Lightning calls `on_train_epoch_start` for an epoch that is ready, but has not started.
    epochs = _counter(epoch) | {"ready": epoch + 1, "started": epoch + 1 if batches_in_epoch else epoch}
    optimizer_steps = {"total": _counter(steps), "current": _counter(0)}
    fit_loop = checkpoint.setdefault("loops", {}).setdefault("fit_loop", {})
    fit_loop["epoch_progress"] = {"total": epochs, "current": epochs}
    fit_loop["epoch_loop.batch_progress"] = {
        "total": _counter(batches),
        "current": _counter(batches_in_epoch),
        "is_last_batch": False,
    }
    fit_loop["epoch_loop.automatic_optimization.optim_progress"] = {
        "optimizer": {"step": optimizer_steps, "zero_grad": optimizer_steps}
    }
    fit_loop.pop("epoch_loop.val_loop.batch_progress", None)


def _counter(count: int) -> dict[str, int]:
    return dict.fromkeys(("ready", "started", "processed", "completed"), count)
