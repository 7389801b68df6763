"""Starting ddprun from a test, and waiting for what it does."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from textwrap import dedent

import pytest
from kit import processes
from kit.ports import free_port as free_port
from kit.waiting import PATIENCE as PATIENCE
from kit.waiting import wait_until as wait_until

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build")).resolve()
DDPRUN = Path(os.environ.get("TEST_DDPRUN", BUILD / "ddprun"))
CACHE = Path(os.environ.get("DDPRUN_CACHE", Path.home() / ".cache" / "ddprun"))
PROGRAMS = Path(__file__).with_name("programs")


def torch_python(version="2.14.1"):
    python = CACHE / f"torch-{version}" / "bin" / "python"
    if not python.exists():
        pytest.skip(f"torch {version} could not be installed in {CACHE}")
    return python


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def need_namespaces():
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to make private namespaces")


class Run:
    """One ddprun process, whose output and report go to files."""

    def __init__(self, process, stem):
        self.process = process
        self.pid = process.pid
        self._stem = stem

    def _read(self, suffix):
        return self._stem.with_suffix(suffix).read_bytes().decode(errors="replace")

    @property
    def stdout(self):
        return self._read(".out")

    @property
    def stderr(self):
        return self._read(".err")

    @property
    def report(self):
        return json.loads(self._read(".json"))

    @property
    def cause(self):
        return self.report["root_cause"]

    @property
    def said(self):
        """The root cause's summary and evidence."""
        return "\n".join([self.cause["summary"], *self.cause["evidence"]])

    @property
    def code(self):
        """Waits for the exit status."""
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            pytest.fail(f"ddprun did not exit; its stderr ends:\n{self.stderr[-3000:]}")

    def wait_for(self, text, count=1):
        """Waits until `text` has been printed `count` times, on either stream."""

        def printed():
            ended = self.process.poll() is not None
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or not ended, f"ddprun exited without printing {text!r}:\n{self.stderr[-3000:]}"
            return found

        wait_until(printed, repr(text))


class Workspace:
    """A scratch folder to run ddprun in. Whatever a test started in it ends with the test."""

    def __init__(self, folder):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        self._runs = []

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))
        path.chmod(0o755 if executable else 0o644)
        return path

    def compile(self, name, source, *flags, compiler="cc"):
        """Builds a file of tests/integration/programs."""
        need(compiler)
        output = self.folder / name
        subprocess.run([compiler, "-O0", "-o", output, PROGRAMS / source, *flags], check=True)
        return output

    def environment(self, python=None):
        """`python` comes first on PATH; by default it is one without torch."""
        return processes.job_environment(python or sys.executable, self.folder) | {"TEST_MARK": self._mark}

    def start(self, *arguments, python=None, env=None, prefix=(), program=DDPRUN, **popen):
        """`prefix` is a command that ends by executing the rest. A value of None in `env` unsets."""
        stem = self.folder / f"run{len(self._runs)}"
        merged = self.environment(python) | {"DDPRUN_REPORT": str(stem.with_suffix(".json"))} | (env or {})
        with stem.with_suffix(".out").open("wb") as out, stem.with_suffix(".err").open("wb") as err:
            process = processes.start(
                [*prefix, program, *arguments],
                env={name: str(value) for name, value in merged.items() if value is not None},
                **({"stdout": out, "stderr": err, "cwd": self.folder} | popen),
            )
        self._runs.append(Run(process, stem))
        return self._runs[-1]

    def run(self, *arguments, **options):
        run = self.start(*arguments, **options)
        assert run.code is not None
        return run

    def processes(self):
        """The live processes started from here."""
        return processes.marked(f"TEST_MARK={self._mark}")

    def wait_until_idle(self):
        """Waits until the main thread of every process started from here is asleep."""

        def running():
            return [info for info in map(processes.stat, self.processes()) if info and info.state == "R"]

        wait_until(lambda: not running(), "the job to fall idle")

    def close(self):
        for run in self._runs:
            run.process.kill()
            run.process.wait()
        processes.end_marked(f"TEST_MARK={self._mark}")
