"""Starting a machine's other ranks, and connecting all ranks to one key-value store."""

import os
import sys
from datetime import timedelta
from importlib.util import find_spec
from itertools import count

from torch.distributed import DistError, PrefixStore, Store, rendezvous

from detector.cluster import Layout
from detector.errors import UserError
from detector.hardware import cores_per_rank

START_WITHIN = timedelta(minutes=10)  # importing PyTorch from a cluster's busy file system can take minutes
ANSWER_WITHIN = timedelta(minutes=1)
_jobs = count()  # a script under torchrun may train several times with one store


def prepare_local_ranks(layout: Layout) -> None:
    """Set up what Lightning needs to repeat this process's command line for each of the machine's other ranks."""
    main = sys.modules["__main__"]
    if main.__spec__ and main.__spec__.name == "__main__":
        # Windows' detector.exe is a zip file with a __main__.py, which Lightning would run as `python -m __main__`.
        main.__spec__ = find_spec("detector.__main__")
    os.environ["LOCAL_WORLD_SIZE"] = str(layout.per_node)
    os.environ.setdefault("OMP_NUM_THREADS", str(cores_per_rank(layout.per_node)))


def start_local_ranks(layout: Layout) -> None:
    """Start those ranks now, for a job that has no `Trainer` to do so."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment

    prepare_local_ranks(layout)
    shape = {"devices": layout.per_node, "num_nodes": layout.nodes}
    fabric = Fabric(accelerator="cpu", strategy="ddp", plugins=LightningEnvironment(), **shape)  # type: ignore[arg-type]
    assert fabric.strategy.launcher is not None
    fabric.strategy.launcher.launch(lambda: None)


def connect(layout: Layout) -> Store:
    """Connect to the store on the first machine. DDP uses the same one, so no further port is needed.

    This also sets the variables from which `LightningEnvironment` reads the layout, whichever launcher made it.
    """
    if layout.launcher == "srun":
        from lightning.fabric.plugins.environments import SLURMEnvironment

        os.environ["SLURM_NTASKS_PER_NODE"] = str(layout.per_node)  # Lightning refuses a plain --ntasks without it
        slurm = SLURMEnvironment()
        os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
    os.environ.update(NODE_RANK=str(layout.node), LOCAL_RANK=str(layout.local_rank))
    try:
        store, _, _ = next(rendezvous("env://", layout.rank, layout.world_size, timeout=START_WITHIN))
        job = PrefixStore(f"detector/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_jobs)}", store)
        # Wait for all, or an early failure could take the store away from a rank that is still starting.
        job.set(f"joined/{layout.rank}", "yes")
        job.wait([f"joined/{rank}" for rank in range(layout.world_size)], START_WITHIN)
    except (DistError, ValueError) as error:
        address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
        reason = str(error).splitlines()[0]
        raise UserError(f"The job's {layout.world_size} ranks could not meet at {address}: {reason}") from error
    store.set_timeout(ANSWER_WITHIN)
    return job
