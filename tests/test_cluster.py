"""What a process makes of its launcher's variables, and of its container's limits."""

from unittest.mock import patch

import pytest

from detector import UserError, hardware
from detector.cluster import Layout, launched_layout, requeue
from detector.commands.processes import Devices

SRUN = "SLURM_NTASKS=8 SLURM_NNODES=2 SLURM_NODEID=1 SLURM_LOCALID=2"
TORCHRUN = "TORCHELASTIC_RUN_ID=a WORLD_SIZE=6 LOCAL_WORLD_SIZE=3 GROUP_RANK=1 LOCAL_RANK=0"
GIB = 2**30


def environment(variables):
    return patch.dict("os.environ", (word.split("=") for word in variables.split()), clear=True)


@pytest.mark.parametrize(
    ("variables", "layout"),
    [
        ("", Layout()),
        (SRUN, Layout("srun", 2, 4, 1, 2)),
        (f"{SRUN} ENVIRONMENT=BATCH SLURM_STEP_ID=0", Layout("srun", 2, 4, 1, 2)),
        (f"{SRUN} ENVIRONMENT=BATCH", Layout()),  # a batch script without srun
        (f"{SRUN} SLURM_JOB_NAME=interactive", Layout()),
        ("SLURM_NTASKS=1", Layout()),
        (f"{SRUN} {TORCHRUN}", Layout("torchrun", 2, 3, 1, 0)),
        (f"{SRUN} ENVIRONMENT=BATCH WORLD_SIZE=2 LOCAL_RANK=1", Layout("lightning", 1, 2, 0, 1)),
    ],
)
def test_the_launcher_decides_the_layout(variables, layout):
    with environment(variables):
        assert launched_layout() == layout


def test_a_job_that_could_only_hang_is_refused():
    with environment(f"{SRUN} SLURM_STEP_TASKS_PER_NODE=7,1"), pytest.raises(UserError, match="ntasks-per-node"):
        launched_layout()
    with environment(""), pytest.raises(UserError, match="needs a launcher"):
        Devices("cpu", num_nodes=2).processes()
    with pytest.raises(UserError, match="srun has started 4 ranks"):
        Devices("cpu", 2).indices(Layout("srun", 2, 4))


@pytest.mark.parametrize(("devices", "indices"), [(2, [0, 1]), ([3], [3]), ("1,3", [1, 3]), ("2,", [2]), (-1, [0])])
def test_devices_are_named_as_in_lightning(devices, indices):
    assert Devices("cpu", devices).indices(Layout()) == indices


@pytest.mark.parametrize(
    ("variables", "allowed"),
    [
        ("", 96),
        (f"{SRUN} SLURM_CPUS_ON_NODE=96", 12),  # pinned to its own cores
        (f"{SRUN} SLURM_CPUS_ON_NODE=96", 48),  # pinned to a socket
        (f"{SRUN} SLURM_CPUS_ON_NODE=96", 128),  # free to use cores that the job was not given
        (f"{SRUN} SLURM_CPUS_PER_TASK=12", 12),
        ("SLURM_NTASKS=1 SLURM_CPUS_ON_NODE=96 SLURM_CPUS_PER_TASK=96", 96),  # one task that starts all eight
    ],
)
def test_each_of_eight_ranks_gets_its_twelve_cores(variables, allowed):
    with environment(variables), patch.object(hardware, "cores", return_value=allowed):
        assert hardware.cores_per_rank(8) == 12


def test_only_one_task_of_an_array_is_requeued():
    with environment("SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3"), patch("subprocess.run") as command:
        command.return_value.returncode = 0
        requeue()
    assert command.call_args.args[0] == ["scontrol", "requeue", "7_3"]


@pytest.mark.parametrize(
    ("line", "folder", "names", "unlimited"),
    [
        ("0::/job/task", "job", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:/job/task",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file"),
            2**63,
        ),
    ],
)
def test_the_tightest_cgroup_above_a_process_limits_its_memory(tmp_path, monkeypatch, line, folder, names, unlimited):
    for group, limit in ((tmp_path / folder, 8 * GIB), (tmp_path / folder / "task", unlimited)):
        group.mkdir(parents=True)
        (group / names[0]).write_text(f"{limit}\n")
        (group / names[1]).write_text(f"{7 * GIB}\n")
        (group / "memory.stat").write_text(f"shmem {GIB}\n{names[2]} {2 * GIB}\n")
    (tmp_path / "own").write_text(f"3:cpuset:/\n{line}\n")
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    with patch("psutil.virtual_memory") as host:
        host.return_value.available = 500 * GIB
        assert hardware.available_memory() == 3 * GIB
