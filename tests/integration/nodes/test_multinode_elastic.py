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


def test_ranks_that_go_on_outlast_a_cut_between_their_launchers(box, nodes):
    start = launcher(box, nodes, "2", gloo=False, conf="keep_alive_interval=0.25,keep_alive_max_attempt=1")
    first, second = start(nodes[0]), start(nodes[1])
    second.wait_for("world=2")
    # The kernels give the connection up too, after 3 s instead of 15 minutes.
    for node in nodes[:2]:
        assert node.start("-c", "echo 3 >/proc/sys/net/ipv4/tcp_retries2", program="sh").code == 0
    nodes[1].cut_off()
    second.wait_for("goes on for as long as its ranks do", count=2)
    nodes[1].reconnect()
    first.wait_for("n2 is answering again")
    finish(box, first, second)
    assert roll_calls(first) + roll_calls(second) == [(0, 2, 0), (1, 2, 0)]


def test_a_cut_that_stops_the_ranks_too_ends_the_job_on_both_sides(box, nodes):
    """Rank 0 waits with all its data acknowledged, and rank 1 sends into the cut."""
    start = launcher(box, nodes, "2", conf="keep_alive_interval=0.5,keep_alive_max_attempt=1")
    box.write(
        "job.py",
        """
        import os, time, torch.distributed as dist
        dist.init_process_group("gloo")
        print(f"up rank={dist.get_rank()} world=2 restarts=0")
        while dist.get_rank() == 1 and not os.path.exists("cut"):
            time.sleep(0.05)
        dist.barrier()
        """,
    )
    first, second = start(nodes[0]), start(nodes[1])
    first.wait_for("world=2")
    second.wait_for("world=2")
    nodes[1].cut_off()
    box.write("cut", "")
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
