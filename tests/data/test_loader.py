from unittest.mock import patch

import pytest

from detector.data.loader import LoaderConfig
from detector.settings import preset


@pytest.mark.parametrize(("megabytes", "workers"), [(64, 6), (8, 0), (4096, 12)])
def test_the_workers_batches_fit_into_shared_memory(megabytes, workers):
    config = LoaderConfig(**preset("data", "loading"))
    with (
        patch("detector.data.loader.shared_memory", return_value=megabytes * 10**6),
        patch("detector.hardware.cores", return_value=64),
    ):
        assert config.workers_for("cuda", local_ranks=1, batch_bytes=8 * 416 * 416 * 3) == workers
