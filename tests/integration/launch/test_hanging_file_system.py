"""A file system that stops answering, as NFS does, must not freeze the launcher."""

import json
import shutil
import signal
from pathlib import Path

from kit import processes
from support import free_port, wait_until

STEPS = ("--no-python", "sh", "-c", "while echo step; do sleep 0.1; done")
UNTIL_DONE = ("--no-python", "sh", "-c", "echo up; until [ -e done ]; do sleep 0.1; done")


def status_of(box, run):
    jobs = json.loads(box.run("status", "--json").stdout)["jobs"]
    return next((job for job in jobs if job["pid"] == run.pid), {})


def test_a_log_disk_that_comes_back_costs_neither_the_job_nor_a_line(box, share):
    port = free_port()
    flags = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port, "--tee", 3)
    beat = ("--rdzv-conf", "keep_alive_interval=1,keep_alive_max_attempt=3")
    counting = "n=0; until [ -e done ]; do n=$((n+1)); echo line $n; sleep 0.02; done; echo $n >count"
    first = box.start(*flags, *beat, "--node-rank", 0, "--log-dir", "local", *UNTIL_DONE)
    second = box.start(
        *flags, *beat, "--node-rank", 1, "--log-dir", "share", "--no-python", "sh", "-c", counting, prefix=share.prefix
    )
    second.wait_for("line 2")
    share.hang()
    began = status_of(box, second)["running_seconds"]
    wait_until(lambda: status_of(box, second)["running_seconds"] > began + 5, "five heartbeats to be due")
    share.resume()
    box.write("done", "")
    assert (first.code, second.code) == (0, 0), first.stderr
    count = int((box.folder / "count").read_text())
    assert second.stdout.splitlines() == [f"[default0]:line {n + 1}" for n in range(count)]


def test_a_working_folder_that_hangs_still_gets_its_verdict(box, share):
    waits = f"echo up; until [ -e {box.folder}/go ]; do echo waiting; sleep 0.1; done; cat data.bin"
    prefix = (*share.prefix, "env", "-C", "share")
    run = box.start("--hang-timeout", 2, "--no-python", "sh", "-c", waits, prefix=prefix)
    run.wait_for("up")
    share.hang()
    box.write("go", "")
    assert run.code == 1 and run.cause["id"] == "hang"


def test_sigterm_is_answered_while_the_log_folder_hangs(box, share):
    run = box.start("--tee", 3, "--log-dir", "share", "--shutdown-timeout", 1, *STEPS, prefix=share.prefix)
    run.wait_for("step", 2)
    share.hang()
    run.process.terminate()
    assert run.code == 128 + signal.SIGTERM
    assert run.cause["id"] == "killed-externally"  # --report lies on a sound disk
    assert run.stderr.index("error[killed-externally]") < run.stderr.index("the file system does not answer")


def test_the_verdict_is_printed_before_the_report_is_written(box, share):
    share.hang()
    run = box.start("--report", "share/report.json", "--no-python", "sh", "-c", "exit 3", prefix=share.prefix)
    run.wait_for("error[nonzero-exit]")
    share.resume()
    assert run.code == 3 and run.stderr.endswith("report: share/report.json\n")
    assert json.loads((share.backing / "report.json").read_text())["exit_code"] == 3


def test_a_log_folder_that_hangs_at_the_start_is_named_and_waited_for(box, share):
    share.hang()
    run = box.start("--tee", 3, "--log-dir", "share", "--no-python", "echo", "ran", prefix=share.prefix)
    run.wait_for("waiting for the log folder")
    share.resume()
    assert run.code == 0 and run.stdout == "[default0]:ran\n"


def test_sigterm_is_answered_while_the_next_attempts_program_cannot_be_loaded(box, share):
    shutil.copy(shutil.which("sh"), share.backing / "sh")
    fails = "echo up; until [ -e go ]; do sleep 0.1; done; exit 1"
    flags = ("--max-restarts", 1, "--preflight", "off", "--no-python")
    run = box.start(*flags, share.path / "sh", "-c", f"exec sh -c '{fails}'", prefix=share.prefix)
    run.wait_for("up")
    share.hang()
    box.write("go", "")
    run.wait_for("still starting the ranks")
    run.process.terminate()
    assert run.code == 128 + signal.SIGTERM and run.report["outcome"] == "interrupted"
    wait_until(lambda: not box.processes(), "the half-started rank to end")


def test_sigterm_is_answered_while_the_command_line_is_being_read(box, share):
    share.hang()
    run = box.start("train.py", env={"PYTHON_EXEC": share.path / "python"}, prefix=share.prefix)
    wait_until(lambda: Path(f"/proc/{run.pid}/comm").read_text() == "ddprun\n", "ddprun to start")
    wait_until(lambda: processes.stat(run.pid).state != "R", "ddprun to block")
    run.process.terminate()
    assert run.code == 128 + signal.SIGTERM
