"""ddprun status. Other tests' jobs may be running too, so each test picks out its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import DDPRUN, need_namespaces

JOB = """
    import os, time
    def load_batch():
        os.read(os.open("gate", os.O_RDONLY), 1)
    print("step 7 \\x1b[31m" + os.environ["RANK"])
    if os.environ["RANK"] == "1":
        load_batch()
    while not os.path.exists("go"):
        time.sleep(0.05)
"""


@pytest.fixture
def job(box):
    os.mkfifo(box.folder / "gate")
    box.write("train.py", JOB)
    run = box.start("--nproc=3", "--max-restarts=2", "train.py", env={"PYTHON_EXEC": os.path.realpath(sys.executable)})
    run.wait_for("step 7", 3)
    return run


def status_of(box, job, *flags, **options):
    return next(
        (
            each
            for each in json.loads(box.run("status", "--json", *flags, **options).stdout)["jobs"]
            if each["pid"] == job.pid
        ),
        None,
    )


def test_lists_each_rank(box, job):
    status = status_of(box, job)
    assert (status["state"], status["attempt"], status["nodes"], status["command"]) == ("running", 0, 1, "train.py")
    assert [rank["last_line"] for rank in status["ranks"]] == [f"step 7 \\x1b[31m{rank}" for rank in range(3)]
    for rank in status["ranks"]:
        assert rank["pid"] in box.processes() and rank["memory_bytes"] > 0 and rank["last_line_age_seconds"] >= 0
    text = box.run("status").stdout
    assert f"job {job.pid}: train.py" in text and "\x1b" not in text


def test_stopped_launcher_is_listed_as_unresponsive(box):
    need_namespaces()  # so that other tests' queries do not wait for it
    run = box.start(
        "--no-python",
        "sh",
        "-c",
        "echo ready; sleep 600",
        prefix=["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"],
    )
    run.wait_for("ready")
    run.process.send_signal(signal.SIGSTOP)
    assert status_of(box, run, prefix=["nsenter", f"--net=/proc/{run.pid}/ns/net"])["state"] == "unresponsive"


def test_without_py_spy_stacks_come_from_proc_with_a_hint(box, job):
    status = status_of(box, job, "--stacks", env={"PATH": "/nonexistent"})
    assert "py-spy" in status["stacks_hint"]
    assert sorted(rank for group in status["stacks"] for rank in group["ranks"]) == [0, 1, 2]


def test_a_hundred_looks_at_the_stacks_leave_the_job_untouched(box):
    need_namespaces()  # so that only this job is looked at
    os.mkfifo(box.folder / "gate")
    box.write("train.py", JOB)
    job = box.start(
        "--nproc=2", "train.py", prefix=["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
    )
    job.wait_for("step 7", 2)
    enter = ["nsenter", f"--net=/proc/{job.pid}/ns/net"]
    for _ in range(10):
        looks = [box.start("status", "--stacks", prefix=enter) for _ in range(10)]
        assert all(look.code == 0 for look in looks)
    assert "load_batch (train.py:3)" in box.run("status", "--stacks", prefix=enter).stdout.replace(f"{box.folder}/", "")
    box.write("go", "")
    (box.folder / "gate").write_text("x")
    assert (job.code, job.stderr) == (0, "")


def test_only_the_owner_can_ask(job):
    if os.geteuid() != 0:
        pytest.skip("needs root, to ask as another user")
    inodes = {os.readlink(fd)[8:-1] for fd in Path(f"/proc/{job.pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    name = next(row[7] for row in rows if row[6] in inodes and "ddprun-status" in row[-1])

    def ask():
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("\0" + name[1:])
            return client.recv(65536)

    assert b"train.py" in ask()
    stranger = os.fork()
    if stranger == 0:
        os.setuid(54321)
        os._exit(42 if ask() == b"" else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(stranger, 0)[1]) == 42


def test_unknown_argument_is_a_syntax_error():
    assert subprocess.run([DDPRUN, "status", "--stack"], capture_output=True).returncode == 2
