"""What torchrun, SLURM or Lightning tell a process about its job, through environment variables."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from typing import Literal

from detector.errors import UserError


@dataclass(frozen=True)
class Layout:
    """The shape of a job, and this process's place in it. Every machine runs the same number of ranks.

    Attributes:
        launcher: What started this process. None stands for the user.
        nodes: The number of machines.
        per_node: The number of ranks on each.
        node: This machine's number, from 0.
        local_rank: This process's number on its machine, from 0.
    """

    launcher: Literal["torchrun", "srun", "lightning"] | None = None
    nodes: int = 1
    per_node: int = 1
    node: int = 0
    local_rank: int = 0

    @property
    def world_size(self) -> int:
        return self.nodes * self.per_node

    @property
    def rank(self) -> int:
        return self.node * self.per_node + self.local_rank


def launched_layout() -> Layout:
    """Return the layout of the job that this process was started in, or the default one if it was started alone."""
    env = os.environ
    # torchrun and Lightning come first, because either may run inside a task of SLURM's.
    if "LOCAL_RANK" in env and (world_size := int(env.get("WORLD_SIZE", 1))) > 1 and not _is_srun_task():
        per_node = int(env.get("LOCAL_WORLD_SIZE", world_size))
        if world_size % per_node:
            raise UserError("Every machine must run the same number of ranks. Give all the same --nproc-per-node.")
        node = int(env.get("GROUP_RANK", env.get("NODE_RANK", 0)))
        launcher: Literal["torchrun", "lightning"] = "torchrun" if "TORCHELASTIC_RUN_ID" in env else "lightning"
        return Layout(launcher, world_size // per_node, per_node, node, int(env["LOCAL_RANK"]))
    if _is_srun_task():
        tasks, nodes = int(env["SLURM_NTASKS"]), int(env.get("SLURM_NNODES", 1))
        if tasks % nodes or "," in env.get("SLURM_STEP_TASKS_PER_NODE", ""):  # as in "3,1"
            raise UserError("Every machine must run the same number of tasks. Give SLURM --ntasks-per-node.")
        return Layout("srun", nodes, tasks // nodes, int(env["SLURM_NODEID"]), int(env["SLURM_LOCALID"]))
    return Layout("torchrun" if "TORCHELASTIC_RUN_ID" in env else None)


def _is_srun_task() -> bool:
    """Return whether srun started this process as one of several ranks."""
    env = os.environ
    # A batch script and an interactive shell also see the job's number of tasks, although they are one process.
    is_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    is_shell = env.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return int(env.get("SLURM_NTASKS", 1)) > 1 and not (is_script or is_shell or "TORCHELASTIC_RUN_ID" in env)


def cores_from_slurm(local_ranks: int) -> int | None:
    """Return the cores that SLURM has granted for each of this machine's `local_ranks`, or None outside SLURM."""
    if "SLURM_CPUS_ON_NODE" in os.environ:
        return int(os.environ["SLURM_CPUS_ON_NODE"]) // local_ranks
    if "SLURM_CPUS_PER_TASK" in os.environ and _is_srun_task():
        return int(os.environ["SLURM_CPUS_PER_TASK"])
    return None


def requeue() -> None:
    """Ask SLURM to put this job back into its queue. Outside SLURM, do nothing."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # one task of an array has the array's own id, which would requeue them all
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if subprocess.run(["scontrol", "requeue", job], check=False).returncode:
        raise UserError(f"The run is saved, but SLURM refused to requeue job {job}. Submit it with --requeue.")
