"""A run resumes exactly from any checkpoint, whichever hook saved it."""

import pytest
from lightning.pytorch.callbacks import LambdaCallback

from detector import UserError
from tests.training.helpers import assert_identical, parts, plain_trainer

HOOKS = ["on_train_batch_start", "on_train_batch_end", "on_validation_end", "on_train_epoch_end"]


def fit(shapes, folder, options, ckpt_path=None):
    """Train, and save in every hook. Returns the weights, and the epoch and batch of each batch that was trained on."""
    seen = []

    def saving(hook):
        def save(trainer, *_):
            file = folder / f"{hook}-{trainer.global_step}.ckpt"
            if folder.name != "whole" or not file.exists():  # the first is saved before any gradients accumulate
                trainer.save_checkpoint(file, weights_only=False)

        return save

    def note(trainer, module, batch, batch_idx):
        seen.append((trainer.current_epoch, batch_idx))

    module, data = parts(shapes, batch_size=7, optim={"thaw_steps": 2})
    callbacks = LambdaCallback(**{hook: saving(hook) for hook in HOOKS}), LambdaCallback(on_train_batch_start=note)
    plain_trainer(*callbacks, **options).fit(module, datamodule=data, ckpt_path=ckpt_path)
    return module.state_dict(), seen


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"max_epochs": 3}, (2, 3)), ({"max_steps": 8}, (3,)), ({"max_epochs": 3, "accumulate_grad_batches": 2}, (1, 2))],
    ids=["epochs", "steps", "accumulating"],
)
@pytest.mark.filterwarnings("error:You're resuming")
def test_resuming_repeats_and_skips_nothing(shapes, tmp_path, options, steps):
    expected, batches = fit(shapes, tmp_path / "whole", options)
    files = [file for step in steps for file in (tmp_path / "whole").glob(f"*-{step}.ckpt")]
    assert {file.name.partition("-")[0] for file in files} == {*HOOKS}
    for file in files:
        state, rest = fit(shapes, tmp_path / "again", options, file)
        assert rest == batches[-len(rest) :], file.name
        assert_identical(state, expected)

    # The last of those runs has saved too, so this one is resumed twice.
    state, _ = fit(shapes, tmp_path / "third", options, tmp_path / "again/on_train_batch_end-5.ckpt")
    assert_identical(state, expected)


def test_a_resumed_run_may_change_its_accumulation_but_not_its_batch_size(shapes, tmp_path):
    first = plain_trainer(max_steps=5, limit_val_batches=0)
    first.fit(*parts(shapes))
    first.save_checkpoint(file := tmp_path / "five.ckpt", weights_only=False)
    with pytest.raises(UserError, match="keeps its batch_size=6"):
        plain_trainer(max_epochs=3).fit(*parts(shapes, batch_size=12), ckpt_path=file)
    module, data = parts(shapes)
    plain_trainer(max_epochs=3, accumulate_grad_batches=2, limit_val_batches=0).fit(module, data, ckpt_path=file)
    assert (module.batches_done, module.global_step, module.progress.total_steps) == (12, 5 + 2 + 2, 9)
