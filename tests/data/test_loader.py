from unittest.mock import patch

import pytest
import torch

from detector.data.loader import LoaderConfig
from detector.data.packing import Packed
from detector.settings import preset


@pytest.mark.parametrize(("megabytes", "workers"), [(64, 6), (8, 0), (4096, 12)])
def test_the_workers_batches_fit_into_shared_memory(megabytes, workers):
    config = LoaderConfig(**preset("data", "loading"))
    with (
        patch("detector.data.loader.shared_memory", return_value=megabytes * 10**6),
        patch("detector.hardware.cores", return_value=64),
    ):
        assert config.workers_for("cuda", local_ranks=1, batch_bytes=8 * 416 * 416 * 3) == workers


def test_a_packed_batch_comes_back_whole_in_one_block():
    tensors = [torch.rand(3) > 0.5, torch.arange(6).view(2, 3).T, torch.empty(2, 0, 4), torch.tensor(0.5)]
    packed = Packed.of({"tensors": tensors, "name": "a"})
    batch = packed.unpacked()
    assert batch["name"] == "a"
    torch.testing.assert_close(batch["tensors"], tensors, rtol=0, atol=0)
    assert {tensor.untyped_storage().data_ptr() for tensor in batch["tensors"]} == {packed.block.data_ptr()}
