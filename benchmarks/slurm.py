"""Runs training through a real SLURM on this machine: pre-emption, requeueing, a failed rank, an array and a sweep.

  apt-get install slurmctld slurmd slurm-client munge iproute2
  python benchmarks/slurm.py [preemption] [killed_rank] [without_srun] [array] [sweep]

It needs root, two cores and the slurm extra. The daemons get a temporary folder, and a network namespace that has only
loopback, so they neither see nor disturb any other SLURM. They are stopped at the end. This SLURM keeps no accounts,
so submitit warns that `sacct` fails.
"""

import argparse
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from shared import DETECTOR, run, scratch

from detector.datasets.shapes import write_shapes

SMALL = ["data.root=data", "model.backbone=test_resnet", "model.pretrained=false", "model.width=16", "size=96"]
TRAIN = [*DETECTOR, "train", *SMALL, "trainer.accelerator=cpu"]
PATIENCE = 300  # seconds
SLURM_CONF = """
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=3600
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES
"""


@contextmanager
def slurm_daemons(folder: Path) -> Iterator[None]:
    socket.sethostname("localhost")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # without a second address, getaddrinfo hides IPv4
    folder.chmod(0o755)  # munge insists that everyone can reach its socket
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", *munge_files]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_until("munge starts", (folder / "munge.socket").exists)
        wait_until("the node is idle", lambda: "idle" in ask("sinfo"))
        try:
            yield
        finally:
            ask("scancel", "--user=root")
            wait_until("the queue is empty", lambda: not ask("squeue", "--noheader"))


def preemption() -> str:
    """The job is told to requeue itself, as before its time limit, and is later requeued by SLURM, with SIGTERM."""
    job = submit("--ntasks-per-node=2", "minutes=0.4")
    for restarts, command in enumerate((["scancel", "--signal=USR1", job], ["scontrol", "requeue", job])):
        wait_until("the job trains", lambda: log_of(job).count("Training for") > restarts)  # noqa: B023
        time.sleep(3)
        pinned = [process.cpu_affinity() for process in ranks_of(job)]
        run(*command)
    assert finish(job) == ("COMPLETED", 2)
    [folder] = Path("runs").glob(f"train-slurm-{job}-*")
    steps = re.findall(r"Carrying on after step (\d+)", log_of(job))
    assert len(steps) == 2
    assert (folder / "metrics.json").exists()
    assert "on 2 x cpu" in log_of(job)
    assert "Traceback" not in log_of(job)
    return f"two tasks, on cores {pinned}, resumed after steps {' and '.join(steps)} and finished"


def killed_rank() -> str:
    job = submit("--ntasks=2", "minutes=60")
    wait_until("the job trains", lambda: "Training for" in log_of(job))
    ranks_of(job)[1].kill()
    assert finish(job) == ("FAILED", 0)
    [message] = [line for line in log_of(job).splitlines() if "Error:" in line]
    return f"the job ended with: {message}"


def without_srun() -> str:
    """A batch script sees the job's two tasks, but is one process. It must not wait for a second."""
    job = submit("--ntasks=2", "epochs=1", "trainer.devices=2", launcher=())
    assert finish(job) == ("COMPLETED", 0)
    assert "on 2 x cpu" in log_of(job)
    return "the script started its own second rank"


def array() -> str:
    """The last task of an array has the array's own job id."""
    job = submit("--array=0-1", "minutes=0.3")
    tasks = [f"{job}_0", f"{job}_1"]
    wait_until("both tasks train", lambda: all("Training for" in log_of(task) for task in tasks))
    run("scancel", "--signal=USR1", tasks[1])
    assert [finish(task) for task in tasks] == [("COMPLETED", 0), ("COMPLETED", 1)]
    assert ["Carrying on" in log_of(task) for task in tasks] == [False, True]
    return "one task was requeued and resumed, and the other ran on"


def sweep() -> str:
    """submitit asks for USR2 before a job's time limit, and then requeues it."""
    launcher = ["+sweep=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.cpus_per_task=1"]
    with subprocess.Popen([*TRAIN, "-m", *launcher, "minutes=0.3", "seed=0,1", "out=sweep"]) as process:
        wait_until("both jobs train", lambda: len(list(Path("sweep").glob("job-*/last.ckpt"))) == 2)
        task = ask("squeue", "--noheader", "--format=%i").split()[0]
        run("scancel", "--signal=USR2", task)
        assert process.wait(PATIENCE) == 0
    assert finish(task) == ("COMPLETED", 1)
    assert Path("sweep/sweep.csv").read_text().count(",finished") == 2
    assert sum("Carrying on" in log.read_text() for log in Path("sweep").rglob("*_log.out")) == 1
    return "two jobs finished through submitit, one of them after a requeue"


def submit(shape: str, *keys: str, launcher: tuple[str, ...] = ("srun",)) -> str:
    output = "--output=%A_%a.log" if "array" in shape else "--output=%j.log"
    script = shlex.join([*launcher, *TRAIN, *keys])
    return ask("sbatch", "--parsable", "--requeue", "--open-mode=append", output, shape, f"--wrap={script}")


def finish(job: str) -> tuple[str, int]:
    """Wait for a job's end, and return its state and its number of restarts."""
    wait_until(f"job {job} ends", lambda: field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED"))
    return field(job, "JobState"), int(field(job, "Restarts"))


def field(job: str, name: str) -> str:
    return re.findall(rf"\b{name}=(\S+)", ask("scontrol", "show", "job", job))[0]


def ranks_of(job: str) -> list[psutil.Process]:
    rows = [row.split() for row in ask("scontrol", "listpids", job).splitlines()[1:]]
    ranks = {int(row[-1]): int(row[0]) for row in rows if row[2].isdecimal() and row[-1].isdecimal()}
    return [psutil.Process(ranks[rank]) for rank in sorted(ranks)]


def log_of(job: str) -> str:
    return log.read_text() if (log := Path(f"{job}.log")).exists() else ""


def ask(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()


def wait_until(what: str, has_happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not has_happened():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited in vain until {what}.")
        time.sleep(0.5)


def main() -> None:
    checks = {check.__name__: check for check in (preemption, killed_rank, without_srun, array, sweep)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(checks))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        os.execvp("unshare", ["unshare", "--net", "--uts", sys.executable, *sys.argv, "--isolated"])
    with scratch() as folder:
        os.chdir(folder)
        write_shapes(folder / "data", {"train": 40, "val": 8}, side=96)
        try:
            with slurm_daemons(folder):
                print(ask("sinfo", "--version"))
                for name in options.checks:
                    print(f"{name}: {checks[name]()}", flush=True)
        except BaseException:
            for log in (*folder.glob("*.log"), *folder.rglob("*_log.*")):
                print(f"--- {log.name}\n{log.read_text()[-4000:]}")
            raise


if __name__ == "__main__":
    main()
