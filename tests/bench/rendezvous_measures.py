"""Measures of the store and the rendezvous. Each call is one trial, on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

PATIENCE = 300.0

STORE_CLIENT = """
import json, os, time
from datetime import timedelta
import torch.distributed as dist

store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), 1, False, timedelta(seconds=60))
def rate(count, operation):
    start = time.perf_counter()
    for i in range(count):
        operation(i)
    return count / (time.perf_counter() - start)
small, large = b"x" * 64, b"x" * (4 << 20)
print(json.dumps([
    rate(20000, lambda i: store.add("counter", 1)),
    rate(10000, lambda i: (store.set(f"key{i}", small), store.get(f"key{i}"))),
    rate(50, lambda i: (store.set("large", large), store.get("large"))) * 8,
]))
"""


class StoreRates(NamedTuple):
    adds_per_second: float
    set_get_pairs_per_second: float
    mib_per_second: float


class Scale(NamedTuple):
    seconds: float
    memory_kib: int


class RealScale(NamedTuple):
    seconds: float  # until the first rank runs, which takes every node to have joined
    all_started_seconds: float  # adds one machine's time to start every node's rank
    memory_kib: int  # the coordinator's peak


class _Launchers:
    """Launchers that share one output file, in which each rank writes a line as it starts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[subprocess.Popen[bytes]] = []
        self._log = folder / "output"
        self._log.touch()

    def start(self, command: Sequence[object], env: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=os.environ | {"TMPDIR": str(self.folder)} | (env or {}),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def kill_all(self) -> None:
        """Gives no launcher the time to react: a thousand doing so at once swamp one machine."""
        alive = [process for process in self.processes if process.poll() is None]
        for process in alive:
            process.send_signal(signal.SIGSTOP)
        for process in alive:
            for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    for child in children.read_text().split():
                        os.kill(int(child), signal.SIGKILL)
            process.kill()
        for process in alive:
            process.wait()

    def found(self, pattern: str) -> list[str]:
        return re.findall(pattern, self._log.read_text(errors="replace"))

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline or all(process.poll() is not None for process in self.processes):
                raise RuntimeError(f"gave up waiting for {what}:\n{self._log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.01)


@contextlib.contextmanager
def _launchers() -> Iterator[_Launchers]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        launchers = _Launchers(Path(folder))
        try:
            yield launchers
        finally:
            launchers.kill_all()


def _free_port() -> int:
    """Below the ephemeral range, where a thousand dialling launchers cannot take it first."""
    for port in range(15000 + os.getpid() % 2000, 20000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no free port")


def torchrun_command(python: Path) -> list[object]:
    return [python, "-m", "torch.distributed.run"]


def node_loss_seconds(launcher: Sequence[object], python: Path) -> float:
    """From killing one of two nodes of a gloo job to the start of the survivor's new rank.

    `launcher` is `[ddprun]` or `torchrun_command(python)`. Both get default timeouts, a restart, and
    the unshared store without which torchrun does not recover.
    """
    job = """
import os, time
os.write(1, f"started {os.environ['WORLD_SIZE']} {time.time()}\\n".encode())
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
os.write(1, f"training {os.environ['NODE']} {os.getpid()}\\n".encode())
while True:
    dist.all_reduce(torch.ones(1))
    time.sleep(0.05)
"""
    flags = f"--nnodes 1:2 --max-restarts 1 --rdzv-backend c10d --rdzv-id job --rdzv-endpoint 127.0.0.1:{_free_port()}"
    env = {"PYTHON_EXEC": str(python), "GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with _launchers() as launchers:
        (launchers.folder / "job.py").write_text(job)
        for node in (1, 2):
            place = ["--local-addr", f"127.0.0.{node}", "--rdzv-conf", f"is_host={node == 1}"]
            victim = launchers.start([*launcher, *flags.split(), *place, "job.py"], env | {"NODE": str(node)})
        launchers.wait_until(lambda: len(launchers.found("training")) == 2, "both nodes to train")
        rank = int(launchers.found(r"training 2 (\d+)")[0])
        killed = time.time()
        victim.kill()
        with contextlib.suppress(ProcessLookupError):
            os.kill(rank, signal.SIGKILL)
        launchers.wait_until(lambda: launchers.found(r"started 1 (\S+)\n"), "the survivor's new rank")
        return float(launchers.found(r"started 1 (\S+)\n")[0]) - killed


def store_rates(launcher: Sequence[object], python: Path) -> StoreRates:
    """torch's client against the launcher's store, which under torchrun is torch's own server."""
    with _launchers() as launchers:
        (launchers.folder / "client.py").write_text(STORE_CLIENT)
        launchers.start([*launcher, "--master-port", _free_port(), "client.py"], {"PYTHON_EXEC": str(python)})
        rates = r"(?m)^\[[\d.]+, .*\]$"
        launchers.wait_until(lambda: launchers.found(rates), "the client's rates")
        return StoreRates(*json.loads(launchers.found(rates)[0]))


def real_rendezvous(ddprun: Path, nodes: int) -> RealScale:
    """Timed from the start of the coordinator, with all others already dialling."""
    flags = f"--nnodes {nodes} --master-port {_free_port()} --no-python".split()
    rank = ["sh", "-c", "echo rank started; exec sleep 600"]
    with _launchers() as launchers:
        for node in range(1, nodes):
            launchers.start([ddprun, "--node-rank", node, *flags, *rank])
        # Each says so once it has been dialling for a few seconds, and so is at its longest back-off.
        launchers.wait_until(lambda: len(launchers.found(r"up to 89\d s more")) >= nodes - 1, "all to be dialling")
        start = time.monotonic()
        coordinator = launchers.start([ddprun, "--node-rank", 0, *flags, *rank])
        launchers.wait_until(lambda: launchers.found("rank started"), "the first rank")
        first = time.monotonic() - start
        launchers.wait_until(lambda: len(launchers.found("rank started")) == nodes, "every node's rank")
        last = time.monotonic() - start
        status = Path(f"/proc/{coordinator.pid}/status").read_text()
        return RealScale(first, last, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]))


def two_node_start(ddprun: Path, python: Path, preflight: str) -> float:
    """From starting two launchers to their ranks' first barrier. Needs root, for two network namespaces."""
    job = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier(); print('met')"
    flags = f"--nnodes 2 --master-addr 10.88.0.1 --preflight {preflight}".split()
    with _launchers() as launchers:
        (launchers.folder / "job.py").write_text(job)
        pids = [launchers.start(["unshare", "--net", "sh", "-c", "echo made; exec sleep 600"]).pid for _ in range(2)]
        launchers.wait_until(lambda: len(launchers.found("made")) == 2, "the namespaces")
        cable = f"ip link add eth0 type veth peer name eth0 netns {pids[1]}"
        for node, pid in enumerate(pids):
            up = f"ip address add 10.88.0.{node + 1}/24 dev eth0; ip link set eth0 up; ip link set lo up"
            subprocess.run(
                ["nsenter", "-t", str(pid), "--net", "sh", "-ec", up if node else f"{cable}; {up}"], check=True
            )
        start = time.monotonic()
        for node, pid in enumerate(pids):
            env = {"PYTHON_EXEC": str(python), "GLOO_SOCKET_IFNAME": "eth0"}
            launchers.start(["nsenter", "-t", pid, "--net", ddprun, "--node-rank", node, *flags, "job.py"], env)
        launchers.wait_until(lambda: len(launchers.found(r"(?m)^(?:met)+$")) > 0, "the ranks to meet")
        return time.monotonic() - start


def simulated_rendezvous(program: Path, members: int) -> Scale:
    """`program` is the CMake target `simulated_members`."""
    seconds, memory = subprocess.run([program, str(members)], check=True, capture_output=True).stdout.split()
    return Scale(float(seconds), int(memory))
