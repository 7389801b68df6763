"""ddprun as PID 1 under runc: read-only root, no temporary folder, a uid without a name."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from container import Container
from support import DDPRUN, ROOT, torch_python, wait_until


@pytest.fixture
def container(box):
    with Container(box, {"ddprun": DDPRUN}) as container:
        yield container


def test_job_runs_with_nothing_writable(container):
    run = container.start("/ddprun", "--nproc=2", "--no-python", "sh", "-c", "echo $PPID $RANK $(id -u)")
    assert (run.code, sorted(run.stdout.splitlines()), run.stderr) == (0, ["1 0 12345", "1 1 12345"], "")


def test_the_entrypoint_of_the_example_image_trains_the_demo(box):
    examples, torch = ROOT / "docs/examples", torch_python().parents[1]
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (examples / "Dockerfile").read_text())[1])
    hosts = box.write("hosts", "127.0.0.1 localhost pod\n")
    files = {"entry/ddprun": DDPRUN, "main.py": examples / "main.py", "etc/hosts": hosts}
    base_python = Path(os.path.realpath(torch_python())).parents[1]
    shared = sorted({"/usr", "/bin", "/lib", "/lib64", str(torch), str(base_python)})
    with Container(box, files, shared=shared, shm=True) as container:
        env = [f"PATH=/entry:{torch}/bin:/usr/bin", "TMPDIR=/dev/shm", "USER=trainer"]
        run = container.start(*entrypoint, "--nproc", "2", "main.py", env=env)
        assert run.code == 0, run.stderr
    losses = [float(line.split()[-1]) for line in run.stdout.splitlines() if "loss" in line]
    assert losses[-1] < losses[0] / 5


def test_tee_without_a_log_folder_still_shows_the_output(container):
    run = container.start("/ddprun", "--tee=3", "--no-python", "echo", "hello")
    assert (run.code, run.stdout) == (0, "hello\n") and "log-dir-unwritable" in run.stderr


def test_every_orphan_is_reaped(container):
    script = """
        for i in 1 2 3 4 5; do pids="$pids $(true >/dev/null & echo $!)"; done
        for pid in $pids; do while [ -e /proc/$pid ]; do sleep 0.01; done; done
        echo reaped
    """
    run = container.start("/ddprun", "--no-python", "sh", "-c", script)
    assert (run.code, run.stdout) == (0, "reaped\n")


def test_sigterm_reaches_the_rank_and_gives_143(container):
    script = "trap 'echo saved; exit 0' TERM; echo ready; sleep 600 & wait"
    run = container.start("/ddprun", "--no-python", "sh", "-c", script)
    run.wait_for("ready")
    os.kill(container.pid(), signal.SIGTERM)
    assert (run.code, run.stdout) == (143, "ready\nsaved\n")


def test_signal_that_arrives_before_any_rank_is_not_lost(box):
    """It is already pending when ddprun is executed, the earliest that one can be."""
    entry = box.write("entry.sh", "read _ </gate; exec /ddprun --no-python echo started")
    with Container(box, {"ddprun": DDPRUN, "entry.sh": entry}) as container:
        os.mkfifo(container.root / "gate", 0o644)
        run = container.start("env", "--block-signal=TERM", "bash", "/entry.sh")
        pid = wait_until(container.pid, "the container")
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "bash\n", "the entry script")
        os.kill(pid, signal.SIGTERM)
        (container.root / "gate").write_text("\n")
        assert (run.code, run.stdout) == (143, "")


def test_crash_is_captured_without_a_folder_for_the_library(box, crashing_program):
    with Container(box, {"ddprun": DDPRUN, "crash": crashing_program}, shm=True) as container:
        run = container.start("/ddprun", "--no-python", "/crash")
        assert run.code == 139
    assert "error[segfault]" in run.stderr and "write_null" in run.stderr
