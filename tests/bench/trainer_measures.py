"""Measures of jobs for Hugging Face's Trainer. Each call is one trial of one launcher."""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from launch_measures import Launcher, marks

SECONDS_BEFORE_CRASH = 3


class Training(NamedTuple):
    share: float  # of the run, in steps that no crash undid
    crash_to_step: float  # the mean, in seconds
    first_losses: list[str]  # before the first crash


def to_all_reduces(launcher: Launcher, output: Path, ranks: int) -> tuple[float, float]:
    """Seconds from the start to the first all-reduce, and from a crash to the next."""
    job = ["trainer_all_reduce.py", str(SECONDS_BEFORE_CRASH)]
    started, _ = launcher.run(ranks, job, output, **launcher.restart_variables())
    [crashed], reduced = marks(output, "@crashed"), marks(output, "@reduced")
    return max(each for each in reduced if each < crashed) - started, max(reduced) - crashed


def train_with_crashes(launcher: Launcher, output: Path, ranks: int, period: float, seconds: float) -> Training:
    environment = launcher.environment(ranks) | launcher.restart_variables()
    with tempfile.TemporaryDirectory() as folder, output.open("wb") as file:
        started = time.monotonic()
        command = launcher.command(ranks, ["trainer.py", folder, str(started), str(period)])
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as job:
            try:
                job.wait(seconds)
                raise RuntimeError(f"the job ended early under {launcher.kind}:\n{output.read_text()[-3000:]}")
            except subprocess.TimeoutExpired:
                job.terminate()
    lines = [line.split()[1:] for line in output.read_text().splitlines() if line.startswith("@step ")]
    steps = [(int(step), float(began), float(ended), loss) for step, began, ended, loss in lines]
    kept: list[float] = []  # the length of each step; a resumed attempt drops those after its checkpoint
    for step, began, ended, _ in steps:
        if ended <= started + seconds:
            kept[step - 1 :] = [ended - began]
    # Rank 0 may still report the step in which rank 1 died.
    gaps = [
        min(ends) - crashed
        for crashed in marks(output, "@crashed")
        if (ends := [ended for _, began, ended, _ in steps if began > crashed])
    ]
    if not gaps:
        raise RuntimeError(f"no step followed a crash under {launcher.kind}:\n{output.read_text()[-3000:]}")
    # Later losses depend, in their last bit, on the steps at which a run resumed, under torchrun too.
    first_crash = min(marks(output, "@crashed"))
    first_losses = [loss for _, _, ended, loss in steps if ended < first_crash]
    return Training(sum(kept) / seconds, sum(gaps) / len(gaps), first_losses)
