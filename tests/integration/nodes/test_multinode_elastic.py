"""Real gloo jobs whose nodes come and go."""

import signal

import pytest
from network import GLOO_ROLL_CALL, QUICK_KEEP_ALIVE, ROLL_CALL, Network, finish, roll_calls
from support import torch_python


@pytest.fixture
def nodes(box):
    return Network(box).nodes(3)


def launcher(box, nodes, nnodes, *flags, gloo=True, conf="last_call_timeout=60"):
    """Returns a function that starts one node's launcher. The first node coordinates."""
    box.write("job.py", GLOO_ROLL_CALL if gloo else ROLL_CALL)
    where = ("--rdzv-backend", "c10d", "--rdzv-endpoint", nodes[0].address, "--rdzv-conf", conf)
    python = torch_python() if gloo else None
    return lambda node: node.start("--nnodes", nnodes, *where, "--shutdown-timeout", 2, *flags, "job.py", python=python)


def test_a_node_is_added_and_another_killed_without_using_a_restart(box, nodes):
    start = launcher(box, nodes, "1:2", conf="last_call_timeout=0")
    first = start(nodes[0])
    first.wait_for("world=1")
    second = start(nodes[1])
    first.wait_for("world=2")
    nodes[1].kill()
    first.wait_for("world=1", count=2)
    finish(box, first)
    assert second.code == -signal.SIGKILL
    assert roll_calls(first) == [(0, 1, 0), (0, 2, 0), (0, 1, 0)]
    assert "n2 (node rank 1) was lost" in first.stderr


def test_a_spare_steps_in_and_survivors_keep_their_order(box, nodes):
    start = launcher(box, nodes, "2")
    first, second = start(nodes[0]), start(nodes[1])
    second.wait_for("world=2")
    spare = start(nodes[2])
    spare.wait_for("waiting as a spare")
    nodes[1].kill()
    spare.wait_for("world=2")
    finish(box, first, spare)
    assert roll_calls(first) == [(0, 2, 0), (0, 2, 0)]
    assert roll_calls(spare) == [(1, 2, 0)]


def test_a_frozen_node_is_given_up_and_rejoins_when_it_thaws(box, nodes):
    start = launcher(box, nodes, "1:2", conf=QUICK_KEEP_ALIVE)
    first, second = start(nodes[0]), start(nodes[1])
    first.wait_for("world=2")
    nodes[1].signal_all(signal.SIGSTOP)
    first.wait_for("no word from n2")
    first.wait_for("world=1")
    nodes[1].signal_all(signal.SIGCONT)
    first.wait_for("world=2", count=2)
    finish(box, first, second)
    assert "the job gave this node up" in second.stderr


def test_a_short_cut_is_survived_and_a_long_one_ends_the_job_on_both_sides(box, nodes):
    start = launcher(box, nodes, "2", conf=QUICK_KEEP_ALIVE)
    first, second = start(nodes[0]), start(nodes[1])
    first.wait_for("world=2")
    nodes[1].cut_off()
    first.wait_for("no word from n2")
    nodes[1].reconnect()
    first.wait_for("n2 is answering again")
    nodes[1].cut_off()
    for run, missed in ((first, "n2"), (second, "n1")):
        assert run.code == 1
        assert (run.cause["id"], run.cause["host"]) == ("node-lost", missed)
        assert len(roll_calls(run)) == 1


def test_all_nodes_restart_with_one_count_and_spares_share_the_verdict(box, nodes):
    start = launcher(box, nodes, "2", "--max-restarts", 1, gloo=False)
    first, second = start(nodes[0]), start(nodes[1])
    first.wait_for("restarts=0")
    spare = start(nodes[2])
    spare.wait_for("waiting as a spare")
    box.write("crash1", "")
    first.wait_for("restarts=1")
    second.wait_for("restarts=1")
    box.write("crash0", "")
    for run in (first, second, spare):
        assert run.code == 1
        assert (run.cause["rank"], run.cause["host"]) == (0, "n1")


def test_below_min_the_job_uses_a_restart_to_wait_for_a_replacement(box, nodes):
    start = launcher(box, nodes, "2", "--max-restarts", 1, gloo=False)
    first, _ = start(nodes[0]), start(nodes[1])
    first.wait_for("world=2")
    nodes[1].kill()
    first.wait_for("1 of 2 nodes joined (n1)")
    replacement = start(nodes[2])
    replacement.wait_for("rank=1 world=2 restarts=1")
    finish(box, first, replacement)


def test_a_node_that_is_told_to_stop_leaves_and_the_rest_go_on(box, nodes):
    start = launcher(box, nodes, "1:2", gloo=False)
    first, second = start(nodes[0]), start(nodes[1])
    second.wait_for("world=2")
    second.process.terminate()
    assert second.code == 128 + signal.SIGTERM
    first.wait_for("world=1 restarts=0")
    finish(box, first)


def test_without_etcd_the_job_ends_with_its_coordinator(box, nodes):
    start = launcher(box, nodes, "1:2", gloo=False)
    _, second = start(nodes[0]), start(nodes[1])
    second.wait_for("world=2")
    nodes[0].kill()
    assert second.code == 1
    assert (second.cause["id"], second.cause["host"]) == ("node-lost", "n1")
