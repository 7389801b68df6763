"""--hang-timeout, Ctrl-C on a hung job, and a start that never completes."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from support import free_port, torch_python

# Rank 1 gets stuck in the way that the argument names. A child prints while torch is slow to load.
STUCK = """
    import os, signal, subprocess, sys, time
    beating = subprocess.Popen(["sh", "-c", "while echo starting; do sleep 0.3; done"], start_new_session=True)
    import torch, torch.distributed as dist

    def sleep():
        time.sleep(600)
    def spin():
        sum(range(10**15))
    def stop():
        os.kill(os.getpid(), signal.SIGSTOP)
    def pipe():
        os.read(os.pipe()[0], 1)
    def barrier():
        dist.barrier()
    class Stuck(list):
        def __getitem__(self, index):
            pipe()
    def loader():
        next(iter(torch.utils.data.DataLoader(Stuck([0]), num_workers=1, multiprocessing_context="fork")))

    dist.init_process_group("gloo")
    dist.barrier()
    first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    if first_attempt:  # later ones must finish, however slowly Python exits
        os.killpg(beating.pid, signal.SIGKILL)
        beating.wait()
    print("ready")
    if first_attempt and dist.get_rank() == 1:
        globals()[sys.argv[1]]()
    dist.all_reduce(torch.ones(1))
    print("finished")
    dist.destroy_process_group()
"""


def environment(box, py_spy):
    """A PATH that has py-spy, or certainly does not."""
    python = torch_python()
    if py_spy and os.geteuid() != 0:
        pytest.skip("py-spy needs root where Yama is on")
    folders = [python.parent, *([Path(sys.executable).parent] if py_spy else []), "/usr/bin"]
    path = ":".join(map(str, folders))
    if bool(shutil.which("py-spy", path=path)) != py_spy:
        pytest.skip("py-spy is installed for the whole machine")
    box.write("train.py", STUCK)
    return {"PATH": path}


def run_stuck(box, mode, py_spy, nodes):
    """Three ranks; on two nodes the stuck one shares the second with a rank that waits."""
    env = environment(box, py_spy)
    if nodes == 1:
        return [box.run("--nproc=3", "--hang-timeout=3", "train.py", mode, env=env)]
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--hang-timeout=3"]
    return [box.start(*flags, f"--node-rank={n}", f"--nproc={n + 1}", "train.py", mode, env=env) for n in (0, 1)]


WAYS = {"sleep": "sleep", "spin": "spin", "stop": "stopped", "pipe": "pipe", "loader": "worker"}
PLACES = [(py_spy, nodes) for py_spy in (False, True) for nodes in (1, 2)]
# Every way and every place by default, and each way in each place with TEST_ALL_HANGS=1.
HANGS = [
    (mode, *place)
    for row, mode in enumerate(WAYS)
    for column, place in enumerate(PLACES)
    if os.environ.get("TEST_ALL_HANGS") or column == row % len(PLACES)
]


@pytest.mark.parametrize(("mode", "py_spy", "nodes"), HANGS)
def test_stuck_rank_is_named(box, mode, py_spy, nodes):
    for run in run_stuck(box, mode, py_spy, nodes):
        assert (run.code, run.cause["id"], run.cause["rank"]) == (1, "hang", 1)
        assert "all_reduce" in run.said and "train.py:" in run.said and WAYS[mode] in run.said
        assert "Fatal Python error" not in run.stderr
    assert not list(box.folder.glob("core*"))


@pytest.mark.parametrize("py_spy", [False, True])
def test_barrier_against_all_reduce_is_a_mismatch(box, py_spy):
    [run] = run_stuck(box, "barrier", py_spy, nodes=1)
    assert (run.cause["id"], run.cause["rank"]) == ("collective-mismatch", 1)


def test_nobody_is_blamed_when_all_stand_in_the_same_place(box):
    box.write("train.py", "import time\nprint('ready')\ntime.sleep(600)")
    run = box.run("--nproc=3", "--hang-timeout=3", "train.py")
    assert (run.cause["id"], run.cause["rank"]) == ("hang", None) and "train.py:3" in run.said


def test_stack_dump_that_we_ask_for_stays_off_the_console_with_tee(box):
    box.write("train.py", "import time\nprint('ready')\ntime.sleep(600)")
    run = box.run("--tee=3", "--hang-timeout=3", "train.py")
    assert "train.py:3" in run.said and "Fatal Python error" not in run.stderr


def test_pause_of_the_whole_job_is_no_hang(box, freezer):
    script = "echo $$$$ ready; until [ -e go ]; do sleep 0.01; done; sleep 0.5"
    run = box.start("--hang-timeout=3", "--no-python", "sh", "-c", script)
    run.wait_for("ready")
    freezer.freeze(run.pid, run.stdout.split()[0])
    time.sleep(4)  # the pause itself
    box.write("go", "")
    freezer.thaw()
    assert run.code == 0


def test_hang_uses_a_restart_and_the_job_finishes(box):
    run = box.run("--nproc=2", "--hang-timeout=5", "--max-restarts=1", "train.py", "sleep", env=environment(box, False))
    assert (run.code, run.stdout.count("finished"), run.report["attempts"][0]["id"]) == (0, 2, "hang")


@pytest.mark.parametrize("flags", [[], ["--redirects=3"], ["--tee=3"], ["--progress-pattern=^step \\d"]])
def test_slow_job_in_which_only_rank_0_prints_is_healthy(box, flags):
    script = "if [ $RANK = 0 ]; then for i in $(seq 16); do echo step $i; sleep 0.25; done; else sleep 4; fi"
    assert box.run("--nproc=2", "--hang-timeout=2.5", *flags, "--no-python", "sh", "-c", script).code == 0


def test_silent_node_is_healthy_while_another_prints(box):
    script = "if [ $RANK = 0 ]; then for i in $(seq 16); do echo step; sleep 0.25; done; else sleep 4; fi"
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--hang-timeout=2.5", "--no-python"]
    runs = [box.start(*flags, f"--node-rank={node}", "sh", "-c", script) for node in (0, 1)]
    assert [run.code for run in runs] == [0, 0]


def test_chatter_that_does_not_match_the_pattern_is_no_progress(box):
    script = "echo step 1; while sleep 0.1; do echo retrying; done"
    run = box.run("--hang-timeout=1", "--progress-pattern=step", "--no-python", "sh", "-c", script)
    assert run.cause["id"] == "hang"


def test_ctrl_c_on_a_hung_job_ends_with_the_grouped_stacks(box):
    run = box.start("--nproc=3", "train.py", "sleep", env=environment(box, False))
    run.wait_for("ready", 3)
    box.wait_until_idle()
    run.process.send_signal(signal.SIGINT)
    assert (run.code, run.cause["id"]) == (130, "interrupted")
    report = run.stderr[run.stderr.rindex("[interrupted]") :]
    assert "ranks 0,2" in report and "all_reduce" in report and "rank 1" in report


def test_rank_that_never_reaches_the_store_is_named_in_a_warning(box):
    box.write(
        "train.py",
        """
        import os, time
        while os.environ["RANK"] == "1" and not os.path.exists("go"):
            time.sleep(0.05)
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    run = box.start("--nproc=2", "--rdzv-conf=store_stall_warning=1", "train.py", python=torch_python())
    run.wait_for("is not there")
    assert "waited 1 s in the store, but rank 1 on" in run.stderr
    box.write("go", "")
    assert run.code == 0
