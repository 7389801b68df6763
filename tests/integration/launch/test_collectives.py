"""Blame, stalls and slow ranks from the ranks' records of their collectives, on real gloo."""

import json
import pickle
import re
from pathlib import Path
from textwrap import dedent

import pytest
from preflight_support import gpus
from support import CACHE, free_port, torch_python

RELEASES = ["2.8.0", "2.14.1"] + [pytest.param("newest", marks=pytest.mark.slow)] * (CACHE / "torch-newest").exists()
HEAD = "import os, time, like_nccl as nccl\nfrom like_nccl import rank, dist, torch\n"
ONE_IS_BEHIND = "nccl.begin()\nif rank != 1:\n    nccl.all_reduce()\nnccl.wait_for_gpu()\n"
STALLS_UNTIL_TOLD = """
    nccl.begin()
    while rank == 1 and not os.path.exists("go"):
        time.sleep(0.1)
    dist.all_reduce(torch.ones(8))
    while not os.path.exists("end"):
        time.sleep(0.1)
"""


def train(box, script, *flags, release="2.14.1", env=None):
    box.write("train.py", HEAD + dedent(script))
    env = {"PYTHONPATH": Path(__file__).with_name("collectives")} | (env or {})
    return box.start("--shutdown-timeout=1", *flags, "train.py", python=torch_python(release), env=env)


def blame(run):
    assert run.code != 0
    return run.cause["id"], run.cause["ranks"]


def warned(run):
    return [(each["id"], each["rank"]) for each in run.report["findings"] if each["severity"] != "note"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_rank_that_is_behind_is_blamed_though_all_stand_alike_and_hold_the_gil(box, release):
    run = train(box, ONE_IS_BEHIND, "--nproc=2", "--hang-timeout=3", release=release)
    assert blame(run) == ("hang", [1]) and run.cause["confidence"] == "confirmed"
    assert "rank 0 waits in all_reduce #6 (8 x Float), which rank 1" in run.said


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_blame_passes_through_subgroups(box, release):
    script = """
        first, second = dist.new_group([0, 1]), dist.new_group([1, 2])
        nccl.begin()
        if rank < 2:
            nccl.all_reduce(second if rank else first)
        nccl.wait_for_gpu()
    """
    assert blame(train(box, script, "--nproc=3", "--hang-timeout=3", release=release)) == ("hang", [2])


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_uneven_batches_under_ddp_are_named(box, release):
    script = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        nccl.begin()
        for _ in range(3 if rank == 1 else 4):
            model(torch.ones(4)).sum().backward()
        dist.barrier()
    """
    run = train(box, script, "--nproc=3", "--hang-timeout=3", release=release)
    assert blame(run) == ("collective-mismatch", [1]) and "uneven batches" in run.cause["fixes"][0]
    assert re.search(r"barrier #\d+ at train.py:8", run.said) and re.search(r"all_reduce #.* at train.py:7", run.said)


@pytest.mark.parametrize("ending", ["raise", "os.abort()"])
def test_a_rank_that_dies_of_a_timeout_leaves_its_record(box, ending):
    script = f"""
        import datetime, traceback
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        dist.barrier(group)
        nccl.begin()
        try:
            nccl.wait_for_gpu() if rank else dist.all_reduce(torch.ones(2), group=group)
        except RuntimeError:
            traceback.print_exc()
            {ending}
    """
    run = train(box, script, "--nproc=2")
    assert blame(run) == ("collective-timeout", [1]) and "all_reduce #2 (2 x Float) of group 1" in run.said


def test_advancing_collectives_are_progress_and_even_ranks_get_no_warning(box):
    script = "nccl.begin()\nfor _ in range(30):\n    dist.all_reduce(torch.ones(8))\n    time.sleep(0.2)\nos._exit(0)"
    run = train(box, script, "--nproc=2", "--hang-timeout=3", "--watch=1")
    assert run.code == 0 and not warned(run), run.stderr


def test_a_stall_on_another_node_is_announced_shown_by_status_and_left_alone(box):
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--watch=1"]
    runs = [train(box, STALLS_UNTIL_TOLD, *flags, f"--node-rank={node}") for node in (0, 1)]
    for run in runs:
        run.wait_for("warning[stall]")
        assert re.search(r"which rank 1 on \S+ has not issued\n.*rank 1 .* at train.py:[56]", run.stderr), run.stderr
    jobs = {job["pid"]: job for job in json.loads(box.run("status", "--json", "--collectives").stdout)["jobs"]}
    assert [
        [(each["ranks"], each["number"], each["waits"]) for each in jobs[run.pid]["collectives"]] for run in runs
    ] == [
        [([0], 6, True)],
        [([1], 5, False)],
    ]
    box.write("go", "")
    runs[0].wait_for("the job moves again")
    box.write("end", "")
    assert [(run.code, warned(run)) for run in runs] == [(0, [("stall", 1)])] * 2


def test_a_rank_that_prints_while_the_others_wait_is_no_stall(box):
    script = """
        nccl.begin()
        for step in range(50 * (rank == 0)):
            print("evaluating", step, flush=True)
            time.sleep(0.1)
        dist.barrier()
    """
    run = train(box, script, "--nproc=2", "--watch=2")
    assert run.code == 0 and not warned(run), run.stderr


STEPS_UNTIL_TOLD = """
    nccl.begin()
    stop = torch.zeros(1)
    while not stop:
        time.sleep({seconds})
        stop += os.path.exists("end")
        dist.all_reduce(stop)
"""


def test_a_slower_rank_is_named_with_its_share(box):
    run = train(box, STEPS_UNTIL_TOLD.format(seconds="0.06 if rank else 0.03"), "--nproc=2", "--watch=1")
    run.wait_for("warning[slow-rank]")
    box.write("end", "")
    assert run.code == 0 and warned(run) == [("slow-rank", 1)]
    assert re.search(r"rank 1 on \S+ keeps the others waiting for \d+% of each step", run.stderr)


def test_a_throttled_gpu_is_named(box):
    env = gpus(2, libraries=["nvml"], PID=1, USED_MIB=1, MEGAHERTZ_1=1100, CLOCK_REASONS_1=64)
    run = train(box, STEPS_UNTIL_TOLD.format(seconds=0.05), "--nproc=2", "--watch=1", "--preflight=off", env=env)
    run.wait_for("warning[slow-rank]")
    box.write("end", "")
    assert run.code == 0 and warned(run) == [("slow-rank", 1)] and "1100 MHz (throttled for heat)" in run.stderr


def test_a_rank_that_has_raised_and_cannot_exit_is_announced_but_not_one_that_goes_on(box):
    box.write(
        "train.py",
        """
        import os, threading, time, traceback
        if os.environ["RANK"] == "1":
            time.sleep(1)
            threading.Thread(target=time.sleep, args=(600,)).start()
            raise ValueError("bad batch")
        try:
            raise KeyError("harmless")
        except KeyError:
            traceback.print_exc()
        time.sleep(600)
        """,
    )
    run = box.start("--nproc=2", "--watch=1", "train.py")
    run.wait_for("but has not exited: ValueError: bad batch")
    assert run.stderr.count("warning[stall]") == 1 and run.process.poll() is None


@pytest.mark.parametrize(("command", "ending"), [([], "raise KeyError"), (["--no-python", "./wrap"], "os.abort()")])
def test_the_evidence_has_the_variables_that_a_rank_changed(box, command, ending):
    box.write("wrap", '#!/bin/sh\npython "$@"\nexit $?\n', executable=True)
    box.write("train.py", f"import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\ndel os.environ['RANK']\n{ending}")
    run = box.run("--preflight=off", *command, "train.py", env={"CUDA_VISIBLE_DEVICES": "0,1,2"})
    assert "changed CUDA_VISIBLE_DEVICES after launch, from '0,1,2' to '0'" in run.said
    assert "changed RANK after launch, from '0' to unset" in run.said and "MASTER" not in run.said


def test_a_bad_patience_is_refused(box):
    run = box.run("--watch=soon", "--no-python", "true")
    assert run.code == 1 and "90s, 10m or 1h, or off" in run.stderr


@pytest.mark.parametrize("release", RELEASES)
def test_explain_reads_saved_dumps(box, release):
    script = """
        nccl.begin()
        if rank == 0:
            nccl.all_reduce()
        c10d = torch._C._distributed_c10d
        os.makedirs("dumps", exist_ok=True)
        with open(f"dumps/trace_rank_{rank}", "wb") as pickled, open(f"rank{rank}.json", "wb") as text:
            pickled.write(c10d._dump_fr_trace())
            text.write(c10d._dump_fr_trace_json())
        open(f"saved{rank}", "w").close()
        while not os.path.exists(f"saved{1 - rank}"):
            time.sleep(0.1)
        os._exit(0)
    """
    assert train(box, script, "--nproc=2", release=release).code == 0
    for inputs in (["rank0.json", "rank1.json"], ["dumps"]):
        cause = json.loads(box.run("explain", "--json", *inputs).stdout)["root_cause"]
        assert (cause["id"], cause["ranks"]) == ("hang", [1]) and "all_reduce #6" in cause["summary"]
    assert "issued at like_nccl.py:" in cause["evidence"][0]


def test_explain_runs_nothing_in_a_dump(box):
    class Touch:
        def __reduce__(self):
            return open, (str(box.folder / "touched"), "w")

    (box.folder / "trace_0").write_bytes(pickle.dumps({"entries": [Touch()]}))
    run = box.run("explain", "trace_0")
    assert run.code == 1 and "more than plain data" in run.stderr and not (box.folder / "touched").exists()
