"""Starts the ranks of a job in each way, on the simulator or on one real GPU, and always on loopback."""

import contextlib
import importlib.util
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.paths import BUILD, TOP
from tests.system.models.test_models import link_example

SECONDS_FOR_A_JOB = 240


def free_port():
    """Below the ports that the system hands out, since another job's connection may get one of those."""
    for port in random.SystemRandom().sample(range(10000, 16000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    pytest.fail("no port is free")


def variables_of(way, rank, count):
    """What that launcher would set."""
    job = os.getpid()
    return {
        "as-torchrun": {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": count,
            "LOCAL_WORLD_SIZE": count,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": job,
        },
        "as-mpirun": {
            "OMPI_COMM_WORLD_RANK": rank,
            "OMPI_COMM_WORLD_LOCAL_RANK": rank,
            "OMPI_COMM_WORLD_SIZE": count,
            "OMPI_COMM_WORLD_LOCAL_SIZE": count,
            "PMIX_NAMESPACE": job,
        },
        "as-srun": {
            "SLURM_PROCID": rank,
            "SLURM_LOCALID": rank,
            "SLURM_STEP_NUM_TASKS": count,
            "SLURM_STEP_NUM_NODES": 1,
            "SLURM_JOB_ID": job,
            "SLURM_STEP_ID": 0,
        },
    }[way]


def torchrun(count):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *address,
        f"--nproc-per-node={count}",
        "--no-python",
    ]


def mpirun(count):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    # Version 5 refuses loopback for its daemons, and starts none on one host.
    is_old = " 4." in subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *options, *["--mca", "oob_tcp_if_include", "lo"] * is_old, "-n", count]


LAUNCHERS = {"torchrun": torchrun, "mpirun": mpirun}


def children_of(process):
    def parent(path):
        with contextlib.suppress(OSError):
            return int(path.read_text().rpartition(")")[2].split()[1])

    return sorted(
        int(path.parent.name) for path in Path("/proc").glob("[0-9]*/stat") if parent(path) == process
    )


def is_alive(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def await_condition(holds, seconds, what):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"{what} within {seconds} s"
        time.sleep(0.02)


class Job:
    """Processes with one standard output and one standard error."""

    def __init__(self, commands):
        self.out, self.err = (tempfile.TemporaryFile("a+") for _ in range(2))  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.out, "stderr": self.err}
        self.processes = [
            subprocess.Popen([str(word) for word in words], env=env, start_new_session=True, **streams)
            for words, env in commands
        ]

    def ranks(self):
        """Their process ids."""
        own = [each.pid for each in self.processes]
        return own if len(own) > 1 else children_of(own[0])

    def has_ended(self):
        """Any of its processes."""
        return any(each.poll() is not None for each in self.processes)

    def finish(self, seconds=SECONDS_FOR_A_JOB):
        try:
            await_condition(lambda: None not in [each.poll() for each in self.processes], seconds, "no end")
        finally:
            self.stop()
            self.stdout, self.stderr = (each.seek(0) or each.read() for each in (self.out, self.err))
            print(self.stderr, file=sys.stderr)
        self.statuses = [each.returncode for each in self.processes]
        return self

    def stop(self):
        for each in self.processes:
            if each.poll() is None:
                for process in (*children_of(each.pid), each.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
                each.wait()


@dataclass
class Machine:
    is_simulated: bool
    linked: Path  # a folder for the examples
    jobs: list = field(default_factory=list)

    @property
    def tcc(self):
        return [BUILD / ("tcc-sim" if self.is_simulated else "tcc"), "--device=cuda", "--tune=off"]

    @property
    def environment(self):
        simulated = {"TX_SIM_DEVICES": 4, "TX_SIM_OPTIMIZE": 0, "TX_LIBRARY": BUILD / "libtx-sim.so"}
        real = {"TX_SHARE_GPU": 1, "NCCL_IB_DISABLE": 1, "TX_LIBRARY": BUILD / "libtx.so"}
        path = os.pathsep.join(filter(None, [str(TOP / "python"), os.getenv("PYTHONPATH")]))
        shared = {
            "PYTHONPATH": path,
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "TX_TIMEOUT": 120,
        }
        return {
            "TX_CACHE_DIR": BUILD / "cache",
            **os.environ,
            **shared,
            **(simulated if self.is_simulated else real),
        }

    def has_connected(self, job, count):
        """Whether so many ranks have come as far as NCCL."""
        name = "tx-sim-nccl" if self.is_simulated else "libnccl"
        return sum(name in Path(f"/proc/{rank}/maps").read_text() for rank in job.ranks()) == count

    def example(self, name):
        if not self.is_simulated:
            return BUILD / "examples" / name
        return self.linked / name if (self.linked / name).exists() else link_example(name, self.linked)

    def start(self, way, count, *words, env=None):
        """`way` is "gpus", a launcher, or "as-" and a launcher whose environment is only imitated.

        Then `words` may be one function of the rank.
        """
        if way in LAUNCHERS:
            commands = [([*LAUNCHERS[way](count), *words], {})]
        elif way == "gpus":
            commands = [([*words, "--gpus", count], {})]
        else:
            own = words[0] if callable(words[0]) else lambda _: words
            commands = [(own(rank), variables_of(way, rank, count)) for rank in range(count)]
        environments = [self.environment | more | (env or {}) for _, more in commands]
        texts = [{name: str(value) for name, value in each.items()} for each in environments]
        self.jobs.append(Job([(words, text) for (words, _), text in zip(commands, texts, strict=True)]))
        return self.jobs[-1]

    def run(self, way, count, *words, status=0, env=None):
        job = self.start(way, count, *words, env=env).finish()
        assert set(job.statuses) == {status}, job.stderr
        return job


def machine_for_test(is_simulated, tmp_path_factory):
    """For a fixture."""
    linked = tmp_path_factory.getbasetemp() / "linked"
    linked.mkdir(exist_ok=True)
    machine = Machine(is_simulated, linked)
    yield machine
    for job in machine.jobs:
        job.stop()
