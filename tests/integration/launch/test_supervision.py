"""Signals, restarts, and leaving nothing behind."""

import os
import signal
from pathlib import Path

import pytest
from preflight_support import gpus
from support import free_port, torch_python, wait_until

# Prints each signal that it gets, and ends when the file "go" appears.
LISTENER = """
    import os, signal, time
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: os.write(1, signal.Signals(number).name.encode() + b"\\n"))
    print("ready")
    while not os.path.exists("go"):
        time.sleep(0.01)
    print("saved")
"""


def test_repeated_sigterm_does_not_cut_the_grace_period_short(box):
    box.write("job.py", LISTENER)
    run = box.start("job.py")
    run.wait_for("ready")
    run.process.terminate()
    run.wait_for("SIGTERM")
    for _ in range(3):
        run.process.terminate()
    run.wait_for("waiting for rank 0 to stop")
    box.write("go", "")
    assert (run.code, run.stdout.split()) == (143, ["ready", "SIGTERM", "saved"])
    assert (run.report["outcome"], run.cause["id"]) == ("interrupted", "killed-externally")
    assert str(os.getpid()) in " ".join([run.cause["summary"], *run.cause["evidence"]])


def test_second_ctrl_c_cuts_the_grace_period_short(box):
    box.write("job.py", LISTENER)
    run = box.start("--shutdown-timeout=3600", "job.py")
    run.wait_for("ready")
    run.process.send_signal(signal.SIGINT)
    run.wait_for("waiting for rank 0 to stop")
    run.process.send_signal(signal.SIGINT)
    assert run.code == 130 and "saved" not in run.stdout


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_user_signal_reaches_the_ranks_and_the_job_goes_on(box, number):
    box.write("job.py", LISTENER)
    run = box.start("--nproc=2", "job.py")
    run.wait_for("ready", 2)
    run.process.send_signal(number)
    run.wait_for(number.name, 2)
    box.write("go", "")
    assert (run.code, run.stderr) == (0, "")


def test_python_under_a_shell_wrapper_gets_the_whole_grace_period(box):
    box.write("job.py", LISTENER)
    run = box.start("--no-python", "sh", "-c", "python -u job.py; true")
    run.wait_for("ready")
    run.process.terminate()
    run.wait_for("waiting for the ranks' child processes")
    box.write("go", "")
    assert run.code == 143 and "saved" in run.stdout


@pytest.mark.parametrize("ending", ["kill -9", "failure"])
def test_nothing_survives(box, ending):
    box.write("daemon.sh", "trap '' TERM; echo ready; exec sleep 600")
    box.write("job.sh", "(setsid sh daemon.sh &); sh daemon.sh & until [ -e go ]; do sleep 0.01; done; exit 3")
    run = box.start("--nproc=2", "--shutdown-timeout=1", "--no-python", "sh", "job.sh")
    run.wait_for("ready", 4)
    run.process.kill() if ending == "kill -9" else box.write("go", "")
    assert run.code == (-9 if ending == "kill -9" else 3)
    wait_until(lambda: not box.processes(), "every process to end")


def test_daemon_of_a_node_that_succeeded_ends_when_the_job_fails(box):
    script = (
        "if [ $RANK = 0 ]; then setsid sleep 600 & echo done; else until [ -e go ]; do sleep 0.01; done; exit 3; fi"
    )
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--max-restarts=1", "--no-python"]
    nodes = [box.start(*flags, f"--node-rank={node}", "sh", "-c", script) for node in (0, 1)]
    nodes[0].wait_for("done")
    box.write("go", "")
    assert [node.code for node in nodes] == [3, 3]
    wait_until(lambda: not box.processes(), "the daemons to end")


def test_guard_does_not_match_a_pattern_meant_for_the_launcher(box):
    run = box.start("--no-python", "sh", "-c", "echo ready; sleep 600")
    run.wait_for("ready")

    def matching():
        return [pid for pid in box.processes() if b"ddprun" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    wait_until(lambda: matching() == [run.pid], "the guard to have a name of its own")


@pytest.mark.parametrize("version", ["2.8.0", "2.14.1"])
@pytest.mark.parametrize("killed", ["os.getpid()", "os.getppid()"], ids=["rank", "launcher"])
def test_shared_memory_of_a_killed_rank_is_freed(box, killed, version):
    box.write(
        "job.py",
        f"""
        import os, time, torch, torch.multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        torch.multiprocessing.set_sharing_strategy("file_system")
        tensor, block = torch.ones(9).share_memory_(), SharedMemory(create=True, size=9)
        os.write(1, b" ".join([tensor.untyped_storage()._share_filename_cpu_()[1], block.name.encode()]) + b"\\n")
        while not os.path.exists("go"):
            time.sleep(0.01)
        os.kill({killed}, 9)
        time.sleep(600)
        """,
    )
    run = box.start("job.py", python=torch_python(version))
    run.wait_for("\n")
    segments = [Path("/dev/shm", name.lstrip("/")) for name in run.stdout.split()]
    assert [segment.exists() for segment in segments] == [True, True]
    box.write("go", "")
    wait_until(lambda: not box.processes(), "every process to end")
    assert [segment.exists() for segment in segments] == [False, False]


def test_children_of_the_shell_that_became_ddprun_are_not_ours_to_kill(box):
    shell = ["bash", "-c", 'setsid sleep 600 & echo $! >bystander; exec "$@"', "-"]
    assert box.run("--no-python", "false", prefix=shell).code == 1
    assert int((box.folder / "bystander").read_text()) in box.processes()


@pytest.mark.parametrize("nproc", ["gpu", "1"])
def test_wait_for_a_hung_driver_is_announced_and_can_be_interrupted(box, nproc):
    run = box.start(f"--nproc={nproc}", "--no-python", "echo", "started", env=gpus(nvmlInit_v2="hang"))
    run.wait_for("for the GPU driver")
    run.process.terminate()
    assert (run.code, run.stdout) == (143, "")
    wait_until(lambda: not box.processes(), "the probe to end")


def test_ignored_sigchld_loses_no_exit_status(box):
    assert box.run("--no-python", "sh", "-c", "exit 9", prefix=["env", "--ignore-signal=CHLD"]).code == 9


@pytest.mark.parametrize("noticed_by", ["another rank's failure", "timeout"])
def test_rank_stuck_in_the_kernel_is_reported_and_does_not_hang_the_launcher(box, freezer, noticed_by):
    box.write(
        "job.sh", '[ $RANK = 1 ] && echo "$$ ready" && exec sleep 600; until [ -e go ]; do sleep 0.01; done; exit 3'
    )
    env = {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT": "2"} if noticed_by == "timeout" else {}
    restarts = "--max-restarts=1" if noticed_by == "timeout" else "--max-restarts=0"
    run = box.start("--nproc=2", "--shutdown-timeout=0", restarts, "--no-python", "sh", "job.sh", env=env)
    run.wait_for("ready")
    freezer.freeze(run.stdout.split()[0])
    if noticed_by != "timeout":
        box.write("go", "")
    assert run.code == (1 if noticed_by == "timeout" else 3)
    assert "rank 1" in run.stderr and "stuck in the kernel" in run.stderr
    assert run.report["attempts"] == []


def test_restart_waits_for_a_rank_that_is_slow_to_die(box, freezer):
    stuck = '[ $RANK = 1 ] && echo "$$ ready" && exec sleep 600; until [ -e go ]; do sleep 0.01; done; exit 3'
    box.write("job.sh", f"[ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit; {stuck}")
    run = box.start("--nproc=2", "--shutdown-timeout=0", "--max-restarts=1", "--no-python", "sh", "job.sh")
    run.wait_for("ready")
    freezer.freeze(run.stdout.split()[0])
    box.write("go", "")
    run.wait_for("waiting for the kernel to end rank 1")
    freezer.thaw()
    assert run.code == 0 and [attempt["id"] for attempt in run.report["attempts"]] == ["nonzero-exit"]


def test_watchdog_timer_of_torch_ends_the_job(box):
    box.write(
        "job.py",
        """
        import os, time
        from torch.distributed.elastic.timer import FileTimerClient, expires
        client = FileTimerClient(os.environ["TORCHELASTIC_TIMER_FILE"])
        with expires(60, "in time", client):
            pass
        with expires(0.1, "load batch", client):
            time.sleep(600)
        """,
    )
    run = box.run("--max-restarts=1", "job.py", python=torch_python(), env={"TORCHELASTIC_ENABLE_FILE_TIMER": "1"})
    assert (run.cause["id"], run.report["attempts"]) == ("watchdog-timeout", [])
    assert "load batch" in run.cause["summary"]
    assert not list(box.folder.glob("watchdog_timer_*"))


def test_each_failed_attempt_gets_a_line_and_the_last_the_report(box):
    run = box.run("--max-restarts=2", "--no-python", "sh", "-c", "exit $((TORCHELASTIC_RESTART_COUNT + 3))")
    assert run.code == 5
    assert [attempt["attempt"] for attempt in run.report["attempts"]] == [0, 1]
    assert run.stderr.count("error[") == 1


RECOVERY = """
    import os, time, torch, torch.distributed as dist
    attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
    if attempt > 0 and rank == int(os.environ["LATE_RANK"]):
        time.sleep(float(os.environ["LATE_SECONDS"]))
    dist.init_process_group("gloo")
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    if attempt == 0 and rank == 2:
        os.kill(os.getpid(), 9)
    dist.barrier()
    os.write(1, f"{attempt}:{total.item()}\\n".encode())
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("trial", range(int(os.environ.get("TEST_RECOVERY_TRIALS", "2"))))
def test_gloo_job_recovers_on_the_first_restart(box, trial):
    """In odd trials a rank starts late, so the others would find its old address in a kept store."""
    box.write("job.py", RECOVERY)
    env = {"LATE_RANK": trial // 2 % 4, "LATE_SECONDS": 4 * (trial % 2)}
    run = box.run("--nproc=4", "--max-restarts=1", "job.py", python=torch_python(), env=env)
    assert (run.code, run.stdout.split()) == (0, ["1:10"] * 4)
