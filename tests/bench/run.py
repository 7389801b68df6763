"""Runs ddprun beside torchrun, mpirun and a shell loop, and prints medians against the targets."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import launch_measures as launch
import rendezvous_measures as rendezvous
import trainer_measures as trainer
import watch_measures as watch
from launch_measures import Launcher
from results import Row, chart, misses, table


class Benchmark:
    def __init__(self, build: Path, repeats: int, scratch: Path) -> None:
        self.build, self.repeats, self.output = build, repeats, scratch / "output"
        self.python = Path(sys.executable)
        self.ddprun = Launcher("ddprun", build / "ddprun", self.python)
        self.torchrun = Launcher("torchrun", self.python.with_name("torchrun"), self.python)
        self.mpirun = Launcher("mpirun", Path(shutil.which("mpirun") or "mpirun"), self.python)
        self.shell = Launcher("shell", Path("/bin/bash"), self.python)

    def medians(self, trial: Callable[[Launcher, Path], float], *launchers: Launcher, times: int = 1) -> list[float]:
        """The launchers take turns, so that a drift in the machine's speed hits them alike."""
        rounds = [[trial(each, self.output) for each in launchers] for _ in range(self.repeats * times)]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]

    def trivial(self) -> Iterator[Row]:
        ours, mpi, shell = self.medians(launch.start_to_exit, self.ddprun, self.mpirun, self.shell, times=10)
        [torch] = self.medians(launch.start_to_exit, self.torchrun)
        yield Row(
            "8 trivial ranks, start to exit",
            f"ddprun {ours * 1e3:.1f} ms, torchrun {torch:.2f} s, mpirun {mpi * 1e3:.0f} ms, "
            f"shell {shell * 1e3:.1f} ms",
            "100× torchrun, 3× mpirun",
            f"{torch / ours:.0f}×, {mpi / ours:.1f}×",
            torch / ours >= 100 and mpi / ours >= 3,
            torch / ours,
        )

    def memory(self) -> Iterator[Row]:
        ours, torch = self.medians(launch.resident_mib, self.ddprun, self.torchrun)
        figures = f"ddprun {ours:.1f} MiB, torchrun {torch:.0f} MiB"
        yield Row(
            "Launcher memory, 8 ranks",
            figures,
            "1/20 of torchrun",
            f"1/{torch / ours:.0f}",
            torch / ours >= 20,
            torch / ours,
        )

    def first_all_reduce(self) -> Iterator[Row]:
        preloading = replace(self.ddprun, flags=("--preload=torch",))
        launchers = (self.ddprun, self.shell, self.torchrun, self.mpirun, preloading)
        ours, shell, torch, mpi, forked = self.medians(launch.start_to_all_reduce, *launchers)
        figures = f"ddprun {ours:.2f} s, shell {shell:.2f} s, torchrun {torch:.2f} s, mpirun {mpi:.2f} s"
        yield Row(
            "8 torch ranks, start to first all-reduce",
            figures,
            "within 5% of the shell",
            f"{ours / shell - 1:+.1%}",
            ours <= 1.05 * shell,
            torch / ours,
        )
        yield Row(
            "The same with `--preload torch`",
            f"ddprun {forked:.2f} s",
            "3.5× torchrun",
            f"{torch / forked:.1f}×",
            torch / forked >= 3.5,
            torch / forked,
        )

    def restart(self) -> Iterator[Row]:
        ours, torch = self.medians(
            launch.crash_to_all_reduce,
            replace(self.ddprun, flags=("--max-restarts=1", "--preload=torch")),
            replace(self.torchrun, flags=("--max-restarts=1",)),
        )
        figures = f"ddprun {ours * 1e3:.0f} ms, torchrun {torch:.2f} s"
        yield Row(
            "Crash to next all-reduce, 4 ranks, `--preload torch`",
            figures,
            "10× torchrun",
            f"{torch / ours:.0f}×",
            torch / ours >= 10,
            torch / ours,
        )

    def trainer_launchers(self, restarts: int) -> list[Launcher]:
        """ddprun and torchrun, in the environment that `tests/tools/setup frameworks` makes."""
        python = Path(os.environ.get("DDPRUN_CACHE", Path.home() / ".cache/ddprun")) / "frameworks/bin/python"
        flag = f"--max-restarts={restarts}"
        return [
            replace(self.ddprun, python=python, flags=(flag, "--preload=auto")),
            Launcher("torchrun", python, python, (flag,)),
        ]

    def trainer_start(self) -> Iterator[Row]:
        launchers = self.trainer_launchers(restarts=1)
        rounds = [[trainer.to_all_reduces(each, self.output, 8) for each in launchers] for _ in range(self.repeats)]
        names = ("8 ranks that import `Trainer`, `--preload auto`, to first all-reduce", "The same, crash to the next")
        for index, (name, target) in enumerate(zip(names, (4, 50), strict=True)):
            ours, torch = (statistics.median(trial[side][index] for trial in rounds) for side in (0, 1))
            figures, ratio = f"ddprun {ours:.2f} s, torchrun {torch:.1f} s", torch / ours
            yield Row(name, figures, f"{target}× torchrun", f"{ratio:.1f}×", ratio >= target, ratio)

    def training_share(self) -> Iterator[Row]:
        """One trial each, as a run averages over its own steps and crashes."""
        ours, torch = (
            trainer.train_with_crashes(each, self.output, ranks=4, period=60, seconds=150)
            for each in self.trainer_launchers(restarts=100)
        )
        both = list(zip(ours.first_losses, torch.first_losses, strict=False))
        differing = sum(one != other for one, other in both)
        yield Row(
            "Share of a run spent training, `Trainer` on 4 ranks, a crash every minute",
            f"ddprun {ours.share:.0%}, torchrun {torch.share:.0%}",
            "above torchrun, with its losses",
            f"{ours.share / torch.share:.2f}×; {differing} of {len(both)} losses differ",
            ours.share > torch.share and len(both) > 0 and differing == 0,
            ours.share / torch.share,
        )
        ratio = torch.crash_to_step / ours.crash_to_step
        figures = f"ddprun {ours.crash_to_step:.2f} s, torchrun {torch.crash_to_step:.1f} s"
        yield Row(
            "The same, crash to the end of the next step", figures, "10× torchrun", f"{ratio:.0f}×", ratio >= 10, ratio
        )

    def node_loss(self) -> Iterator[Row]:
        ours = statistics.median(rendezvous.node_loss_seconds([self.ddprun.program], self.python) for _ in range(3))
        torch = rendezvous.node_loss_seconds(rendezvous.torchrun_command(self.python), self.python)
        yield Row(
            "Node killed to the survivor's new rank",
            f"ddprun {ours:.2f} s, torchrun {torch:.1f} s",
            "3 s",
            f"{ours:.2f} s",
            ours <= 3,
            torch / ours,
        )

    def two_nodes(self) -> Iterator[Row]:
        trials = [
            [rendezvous.two_node_start(self.ddprun.program, self.python, mode) for mode in ("on", "off")]
            for _ in range(self.repeats)
        ]
        checked, unchecked = (statistics.median(column) for column in zip(*trials, strict=True))
        figures = f"{checked:.2f} s with the checks and the network test, {unchecked:.2f} s without"
        yield Row(
            "Two nodes, start to first barrier",
            figures,
            "within 5%",
            f"{checked / unchecked - 1:+.1%}",
            checked <= 1.05 * unchecked,
        )

    def overhead(self) -> Iterator[Row]:
        ours, shell = self.medians(launch.step_time, self.ddprun, self.shell, times=3)
        figures = f"ddprun {ours * 1e3:.2f} ms, shell {shell * 1e3:.2f} ms"
        yield Row(
            "Training step, 2 ranks",
            figures,
            "within 1% of the shell",
            f"{ours / shell - 1:+.1%}",
            ours <= 1.01 * shell,
        )
        ours, torch = (launch.idle_percent(each, self.output) for each in (self.ddprun, self.torchrun))
        yield Row(
            "Idle launcher, share of a core",
            f"ddprun {ours:.3f}%, torchrun {torch:.3f}%",
            "under 0.1%",
            f"{ours:.3f}%",
            ours < 0.1,
        )

    def tee(self) -> Iterator[Row]:
        teeing, torch_teeing = (replace(each, flags=("--tee=3",)) for each in (self.ddprun, self.torchrun))
        files_only = replace(self.ddprun, flags=("--redirects=3",))
        ours, torch, floor = self.medians(launch.flood_seconds, teeing, torch_teeing, files_only)
        yield Row(
            "`--tee` of 400,000 lines from 4 ranks",
            f"ddprun {ours:.2f} s, torchrun {torch:.2f} s; the ranks alone need {floor:.2f} s",
            "5× torchrun",
            f"{torch / ours:.1f}×",
            torch / ours >= 5,
            torch / ours,
        )
        few, many = (launch.tee_peak_mib(teeing, self.output, lines) for lines in (400_000, 4_000_000))
        yield Row(
            "Peak memory of `--tee`",
            f"{few:.1f} MiB; {many:.1f} MiB for 10 times the lines",
            "constant",
            f"{many - few:+.1f} MiB",
            many - few < 1,
        )

    def store(self) -> Iterator[Row]:
        commands: list[list[object]] = [[self.ddprun.program], rendezvous.torchrun_command(self.python)]
        rounds = [[rendezvous.store_rates(command, self.python) for command in commands] for _ in range(self.repeats)]
        for index, (name, unit) in enumerate(
            [("add", "/s"), ("set and get of 64 B", "/s"), ("set and get of 4 MiB", " MiB/s")]
        ):
            ours, torch = (statistics.median(trial[side][index] for trial in rounds) for side in (0, 1))
            yield Row(
                f"Store: {name}",
                f"ddprun {ours:,.0f}{unit}, torch {torch:,.0f}{unit}",
                "1× torch's server",
                f"{ours / torch:.2f}×",
                ours >= torch,
                ours / torch,
            )

    def runs(self) -> Iterator[Row]:
        state = self.output.with_name("many-runs")
        variables = {"XDG_STATE_HOME": str(state)}
        restarting = replace(self.ddprun, flags=("--max-restarts=1",))
        restarting.run(8, ["sh", "-c", "test $TORCHELASTIC_RESTART_COUNT = 1"], self.output, **variables)
        [record] = (state / "ddprun/runs").iterdir()
        for number in range(9_999):
            shutil.copy(record, record.with_name(f"2020{number:05}.run"))

        def listing(launcher: Launcher, output: Path) -> float:
            with output.open("wb") as file:
                started = time.monotonic()
                subprocess.run([launcher.program, "runs", "--all"], env=variables, stdout=file, check=True)
                return time.monotonic() - started

        [seconds] = self.medians(listing, self.ddprun)
        yield Row("`ddprun runs --all` over 10,000 runs", f"{seconds:.2f} s", "1 s", f"{seconds:.2f} s", seconds <= 1)

    def watch(self) -> Iterator[Row]:
        readers, own = watch.cost_percent(self.ddprun, self.output)
        figures = f"the readers {readers:.3f}%, the whole launcher {own:.3f}%"
        total = readers + own
        yield Row("The watch, share of 2 busy ranks' CPU time", figures, "under 0.5%", f"{total:.2f}%", total < 0.5)
        trials = [watch.simulated_blame(self.build / "tests/bench/simulated_blame", 16_384) for _ in range(3)]
        seconds, mib = (statistics.median(column) for column in zip(*trials, strict=True))
        figures = f"{seconds:.2f} s, {mib:.0f} MiB"
        yield Row("Blame for 16,384 simulated ranks", figures, "1 s, 256 MiB", figures, seconds <= 1 and mib <= 256)

    def long_run(self) -> Iterator[Row]:
        idle = launch.idle_percent(self.ddprun, self.output, seconds=60)
        yield Row(
            "Idle launcher with 8 ranks, first minute",
            f"{idle:.3f}% of a core",
            "under 0.1%",
            f"{idle:.3f}%",
            idle < 0.1,
        )
        hour, month = watch.simulated_month(self.build / "tests/bench/simulated_month")
        yield Row(
            "History of 8 ranks after a simulated month",
            f"{month:.1f} KiB of heap; {hour:.1f} KiB after an hour",
            "the same, within 1%",
            f"{month / hour - 1:+.1%}",
            month <= 1.01 * hour,
        )

    def scale(self) -> Iterator[Row]:
        def medians(trial: Callable[[Path, int], tuple[float, ...]], program: Path, nodes: int) -> list[float]:
            return [
                statistics.median(column) for column in zip(*(trial(program, nodes) for _ in range(3)), strict=True)
            ]

        def growth(name: str, few: list[float], many: list[float], most: int) -> Row:
            time, memory = many[0] / few[0], many[-1] / few[-1]
            figures = "; ".join(f"{each[0]:.3f} s, {each[-1] / 1024:.1f} MiB" for each in (few, many))
            result = f"{time:.1f}× the time, {memory:.1f}× the memory"
            return Row(f"Rendezvous of {name}", figures, f"linear (within {most}×)", result, max(time, memory) <= most)

        few, many = (medians(rendezvous.real_rendezvous, self.ddprun.program, nodes) for nodes in (100, 1000))
        yield growth("100 and 1,000 real launchers", few, many, 15)
        figures = f"first rank after {many[0]:.2f} s, the last after {many[1]:.2f} s"
        yield Row("1,000 launchers have met", figures, "2 s", f"{many[0]:.2f} s", many[0] <= 2)
        simulation = self.build / "tests/bench/simulated_members"
        # The two sizes take turns, and often, as a trial is over in a moment.
        rounds = [[rendezvous.simulated_rendezvous(simulation, nodes) for nodes in (1000, 10_000)] for _ in range(15)]
        few, many = ([statistics.median(trial[size][at] for trial in rounds) for at in (0, 1)] for size in (0, 1))
        yield growth("1,000 and 10,000 simulated members", few, many, 12)


MEASURES = [
    "trivial",
    "memory",
    "first_all_reduce",
    "restart",
    "trainer_start",
    "training_share",
    "node_loss",
    "two_nodes",
    "overhead",
    "tee",
    "store",
    "runs",
    "watch",
    "long_run",
    "scale",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", action="append", choices=MEASURES)
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = os.environ["XDG_STATE_HOME"] = scratch
        benchmark = Benchmark(arguments.build.resolve(), arguments.repeats, Path(scratch))
        for name in arguments.only or MEASURES:
            for row in getattr(benchmark, name)():
                print(f"{row.measure}: {row.figures}", file=sys.stderr)
                rows.append(row)
    print(table(rows), misses(rows), sep="\n")
    if arguments.chart:
        arguments.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
