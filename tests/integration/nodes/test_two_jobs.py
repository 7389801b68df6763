"""Two jobs that meet at one endpoint by accident."""

import pytest
from network import ROLL_CALL, finish, roll_calls
from support import free_port


@pytest.fixture
def start(box):
    box.write("job.py", ROLL_CALL)
    where = ("--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}")
    return lambda nnodes, *rest, **options: box.start(
        "--nnodes", nnodes, *where, "--rdzv-conf", "last_call_timeout=0", *rest, **options
    )


def assert_turned_away(run, words):
    assert run.code == 1
    assert run.cause["id"] == "rendezvous-mismatch"
    assert words in run.cause["summary"]


def test_a_second_job_is_no_spare(box, start):
    runs = [start(2, "job.py") for _ in range(2)]
    runs[0].wait_for("world=2")
    assert_turned_away(start(2, "--no-python", "true"), "another command")
    finish(box, *runs)


def test_only_the_same_command_from_the_same_folder_joins_a_running_job(box, start):
    first = start("1:2", "job.py")
    first.wait_for("world=1")
    assert_turned_away(start("1:2", "job.py", "--lr", 0.1), "another command")
    elsewhere = box.write("elsewhere/job.py", ROLL_CALL).parent
    assert_turned_away(start("1:2", "job.py", cwd=elsewhere), "another user or working folder")
    assert roll_calls(first) == [(0, 1, 0)]
    second = start("1:2", "job.py")
    second.wait_for("world=2")
    finish(box, first, second)


def test_nodes_may_run_different_programs_which_is_said_once(box, start):
    box.write("worker.py", ROLL_CALL)
    runs = [start(2, "--max-restarts", 1, script) for script in ("job.py", "worker.py")]
    runs[1].wait_for("restarts=0")
    box.write("crash1", "")
    for run in runs:
        run.wait_for("restarts=1")
    finish(box, *runs)
    assert "".join(run.stderr for run in runs).count("differs from that on") == 1


def test_a_spare_with_a_command_of_its_own_does_not_share_the_jobs_success(box, start):
    ours = {"env": {"DDPRUN_TOKEN": "secret"}}
    runs = [start(2, "--rdzv-id", "job", "job.py", **ours) for _ in range(2)]
    runs[0].wait_for("world=2")
    spare = start(2, "--rdzv-id", "job", "--no-python", "true", **ours)
    spare.wait_for("waiting as a spare")
    finish(box, *runs)
    assert_turned_away(spare, "no node ran this node's command")
