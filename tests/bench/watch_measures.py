"""Measures of the watch on collectives."""

import subprocess
import time
from pathlib import Path

from launch_measures import Launcher

RANKS = 2


def _nanoseconds(pids: list[int], thread: str = "") -> int:
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    named = [task for task in tasks if (task / "comm").read_text().startswith(thread)]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in named)


def cost_percent(launcher: Launcher, output: Path, seconds: float = 130) -> tuple[float, float]:
    """The CPU time of the readers, and all of the launcher's, against the ranks'. It spans two samples of the pace."""
    stop = output.with_name("stop")
    stop.unlink(missing_ok=True)
    command = launcher.command(RANKS, ["until_told.py", str(stop)])
    with subprocess.Popen(command, env=launcher.environment(RANKS), stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout
        try:
            ranks = [int(job.stdout.readline().split()[1]) for _ in range(RANKS)]

            def sample() -> list[int]:
                return [_nanoseconds(ranks, "ddprun-reader"), _nanoseconds([job.pid]), _nanoseconds(ranks)]

            before = sample()
            time.sleep(seconds)
            readers, own, total = (after - first for first, after in zip(before, sample(), strict=True))
        finally:
            stop.touch()
    assert readers > 0, "the ranks had no reader"
    return 100 * readers / total, 100 * own / total


def simulated_blame(program: Path, ranks: int) -> tuple[float, float]:
    """Seconds and peak MiB. The program fails if it blames the wrong rank."""
    seconds, kib = subprocess.run([program, str(ranks)], check=True, capture_output=True, text=True).stdout.split()
    return float(seconds), int(kib) / 1024


def simulated_month(program: Path) -> tuple[float, float]:
    """The KiB of heap that the history holds after an hour, and after a month."""
    hour, month = subprocess.run([program], check=True, capture_output=True, text=True).stdout.split()
    return int(hour) / 1024, int(month) / 1024
