"""Measures of one node. Each call is one trial of one launcher."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
SHELL_LOOP = 'for ((rank = 0; rank < WORLD_SIZE; rank++)); do RANK=$rank "$@" & done; wait'


@dataclass(frozen=True)
class Launcher:
    kind: str  # "ddprun", "torchrun", "mpirun" or "shell"
    program: Path  # `python` itself for a torchrun that is run as a module
    python: Path
    flags: tuple[str, ...] = ()

    def command(self, ranks: int, job: list[str]) -> list[str]:
        """`job` is a Python file of jobs/ or another program, with its arguments."""
        is_python = job[0].endswith(".py")
        if is_python:
            job = [str(JOBS / job[0]), *job[1:]]
        if self.kind in ("ddprun", "torchrun"):
            mode = [] if is_python else ["--no-python"]
            is_module = self.program == self.python
            program = [str(self.program), *(["-m", "torch.distributed.run"] if is_module else [])]
            return [*program, "--standalone", f"--nproc-per-node={ranks}", *self.flags, *mode, *job]
        if is_python:
            job = [str(self.python), "-u", *job]
        if self.kind == "mpirun":
            return [str(self.program), "--allow-run-as-root", "--oversubscribe", "-np", str(ranks), *job]
        return [str(self.program), "-c", SHELL_LOOP, "-", *job]

    def environment(self, ranks: int) -> dict[str, str]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        return os.environ | {
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(ranks),
        }

    def restart_variables(self) -> dict[str, str]:
        """torchrun does not recover from a crash while it shares its store."""
        return {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"} if self.kind == "torchrun" else {}

    def run(self, ranks: int, job: list[str], output: Path, **variables: str) -> tuple[float, float]:
        """Returns when it was started and when it had exited, on the monotonic clock."""
        command, environment = self.command(ranks, job), self.environment(ranks) | variables
        with output.open("wb") as file:
            started = time.monotonic()
            subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file, check=True)
            return started, time.monotonic()


def marks(output: Path, name: str) -> list[float]:
    words = output.read_text().split()
    return [float(words[index + 1]) for index, word in enumerate(words) if word == name]


def start_to_exit(launcher: Launcher, output: Path) -> float:
    started, ended = launcher.run(8, ["/bin/true"], output)
    return ended - started


def start_to_all_reduce(launcher: Launcher, output: Path) -> float:
    started, _ = launcher.run(8, ["all_reduce.py"], output)
    return max(marks(output, "@reduced")) - started


def crash_to_all_reduce(launcher: Launcher, output: Path) -> float:
    launcher.run(4, ["all_reduce.py", "crash"], output, **launcher.restart_variables())
    return max(marks(output, "@reduced")) - marks(output, "@crashed")[0]


def step_time(launcher: Launcher, output: Path) -> float:
    launcher.run(2, ["steps.py"], output)
    return marks(output, "@step")[0]


def flood_seconds(launcher: Launcher, output: Path) -> float:
    """From the first rank's first line to the launcher's exit, so start-up does not count."""
    starts = output.with_name("starts")
    starts.write_text("")
    _, ended = launcher.run(4, ["flood.py", "100000", str(starts)], output)
    assert output.read_bytes().count(b" line=") == (400_000 if "--tee=3" in launcher.flags else 0)
    return ended - min(map(float, starts.read_text().split()))


def _status_kib(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


@contextlib.contextmanager
def _resting(launcher: Launcher, ranks: int, work: str, output: Path) -> Iterator[list[int]]:
    """Yields the launcher and its auxiliary processes, once each rank has done `work` and sleeps."""
    job = ["sh", "-c", f"{work}; echo @resting; exec sleep 600"]
    with output.open("wb") as file:
        process = subprocess.Popen(
            launcher.command(ranks, job), env=launcher.environment(ranks), stdout=file, stderr=file
        )
    try:
        while output.read_bytes().count(b"@resting") < ranks:
            assert process.poll() is None
            time.sleep(0.5)
        children = [
            pid
            for task in Path(f"/proc/{process.pid}/task").iterdir()
            for pid in (task / "children").read_text().split()
        ]
        helpers = [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() not in ("sleep\n", "sh\n")]
        yield [process.pid, *helpers]
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait()


def resident_mib(launcher: Launcher, output: Path) -> float:
    with _resting(launcher, 8, "true", output) as pids:
        return sum(_status_kib(pid, "VmRSS") for pid in pids) / 1024


def tee_peak_mib(launcher: Launcher, output: Path, lines: int) -> float:
    with _resting(launcher, 4, f"seq -f %099g {lines // 4}", output) as pids:
        return _status_kib(pids[0], "VmHWM") / 1024


def idle_percent(launcher: Launcher, output: Path, seconds: float = 10) -> float:
    def nanoseconds(pids: list[int]) -> int:
        tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    with _resting(launcher, 8, "true", output) as pids:
        before = nanoseconds(pids)
        time.sleep(seconds)
        return (nanoseconds(pids) - before) / seconds / 1e7
