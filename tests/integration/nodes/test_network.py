"""The test of the ranks' paths, the comparison of nodes, and doctor on several nodes."""

import json
import re
import signal
import subprocess
from textwrap import dedent

import pytest
from network import ROLL_CALL, Network, finish
from preflight_support import expect, finding, gpus
from support import free_port, need, torch_python, wait_until

TRAIN = """
    import datetime, torch, torch.distributed as dist
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=12))
    dist.all_reduce(torch.ones(100000))
"""
ONLY_THE_RENDEZVOUS_PORT = "iif eth0 tcp flags & (syn | ack) == syn tcp dport != 29500 drop"


def drop(node, rule):
    need("nft")
    table = f"table inet t {{\nchain c {{\ntype filter hook input priority 0\n{rule}\n}}\n}}\n"
    subprocess.run([*map(str, node.prefix), "nft", "-f", "-"], input=table, text=True, check=True)


def start_all(nodes, *rest, command=(), envs=None, **options):
    where = ("--nnodes", len(nodes), "--master-addr", nodes[0].address, "--node-rank")
    envs = envs or [{}] * len(nodes)
    return [node.start(*command, *where, n, *rest, env=envs[n], **options) for n, node in enumerate(nodes)]


def doctors(nodes, *flags, **options):
    runs = start_all(nodes, "--json", *flags, command=["doctor"], **options)
    assert len({run.code for run in runs}) == 1
    return json.loads(runs[-1].stdout)


def words_of(run):
    assert run.code == 1
    return " | ".join([run.cause["id"], run.said, *run.cause["fixes"]])


def test_a_firewall_is_a_warning_that_names_the_node_and_explains_no_other_failure(box):
    box.write("job.py", ROLL_CALL)
    nodes = Network(box).nodes(4)
    drop(nodes[2], ONLY_THE_RENDEZVOUS_PORT)
    runs = start_all(nodes, "job.py")
    runs[0].wait_for("n3 is the one node that all 2 failed paths share")
    assert "warning[network-path]: n2 cannot connect to a free port of n3 on eth0" in runs[0].stderr
    assert "firewall" in runs[0].stderr
    box.write("crash1", "")
    assert words_of(runs[0]).startswith("python-exception")


def test_a_host_name_that_is_loopback_becomes_the_verdict_with_the_setting_that_works(box):
    box.write("job.py", TRAIN)
    nodes = Network(box).nodes(2)
    for node in nodes:
        node.replace_file("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {node.name}\n")
    runs = start_all(nodes, "job.py", python=torch_python(), envs=[{"GLOO_SOCKET_IFNAME": None}] * 2)
    words = words_of(runs[0])
    assert words.startswith("network-path") and "127.0.1.1" in words and "GLOO_SOCKET_IFNAME=eth0" in words


@pytest.mark.slow
def test_large_packets_that_vanish_become_the_verdict(box):
    box.write("job.py", TRAIN)
    nodes = Network(box).nodes(2, mtu=9000)
    for node in nodes:
        drop(node, "iif eth0 meta length > 1500 drop")
    words = words_of(start_all(nodes, "job.py", python=torch_python())[0])
    assert words.startswith("network-mtu") and "ip link set eth0 mtu 1500" in words


def test_doctor_finds_the_mtu_that_works(box):
    nodes = Network(box).nodes(2, mtu=9000)
    drop(nodes[1], "iif eth0 meta length > 1500 drop")
    expect(doctors(nodes), "network-mtu", "warning", "from n1 to n2", "MTU 9000", "mtu 1500")


@pytest.mark.parametrize("variable", ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"])
def test_an_interface_that_leads_nowhere_is_named_with_one_that_does(box, variable):
    nodes = Network(box).nodes(2)
    for n, node in enumerate(nodes):
        node.ip("link add docker0 type veth peer name end0", f"address add 172.17.{n}.1/24 dev docker0")
        node.ip("link set docker0 up", "link set end0 up")
        wait_for_carrier(node, "docker0")
    report = doctors(nodes, envs=[{variable: "docker0"}] * 2)
    expect(report, "network-path", "warning", "n1 cannot connect", "n2 on docker0", f"{variable}=eth0")


def wait_for_carrier(node, name):
    show = [*map(str, node.prefix), "ip", "link", "show", name]
    wait_until(lambda: b"state UP" in subprocess.check_output(show), "the link to come up")


def test_doctor_shows_sound_nodes_in_one_table(box):
    runs = start_all(Network(box).nodes(3), command=["doctor"])
    assert [run.code for run in runs] == [0, 0, 0]
    rows = runs[1].stdout.splitlines()
    assert rows[0].startswith("NODE") and [row.split()[0] for row in rows[1:4]] == ["n1", "n2", "n3"]
    assert "eth0 10.88.0.2" in rows[2] and "n3 ok, n1 ok" in rows[2]
    assert "network-" not in runs[1].stdout


def test_the_odd_node_is_named_in_a_run(box):
    nodes = Network(box).nodes(3)
    box.write("job.py", "")
    nodes[2].replace_file(str(box.folder / "job.py"), "pass\n")
    odd = gpus(NCCL=22105) | {"NCCL_ALGO": "Tree", "NCCL_DEBUG": "WARN", "PET_MAX_RESTARTS": 2}
    runs = start_all(nodes, box.folder / "job.py", envs=[gpus(), gpus(), odd])
    assert runs[0].code == 0
    differences = re.findall(r"n3 differs from the other nodes in (.*?):", runs[0].stderr)
    assert sorted(differences) == ["--max-restarts", "NCCL", "NCCL_ALGO", "the content of job.py"]


@pytest.mark.parametrize("broken", [False, True])
def test_doctor_all_reduces_in_pairs_and_singles_out_the_bad_node(box, broken):
    envs = [gpus(1) for _ in range(4)]
    if broken:
        envs[2] = gpus(1, BROKEN="p2p", SYMPTOM="wrong")  # it passes on its own
    report = doctors(Network(box).nodes(4), "--nccl", envs=envs)
    if broken:
        expect(report, "nccl-self-test", "error", "fails in every pair with n3")
    else:  # the stand-in's rates are the machine's noise, so a pair may be called slow
        assert re.search("right sums in 4 pairs|is slow", finding(report, "nccl-self-test")["summary"])
    assert [row["all_reduce"].count("GB/s") for row in report["nodes"]] == ([2, 2, 0, 2] if broken else [2] * 4)


def test_a_doctor_is_not_taken_for_a_node_of_a_job_that_is_gathering(box):
    box.write("job.py", ROLL_CALL)
    where = ("--nnodes", 2, "--master-port", free_port(), "--node-rank")
    first = box.start(*where, 0, "job.py")
    assert box.run("doctor", *where, 1).code == 1
    finish(box, first, box.start(*where, 1, "job.py"))


def test_c10d_with_only_a_master_addr_and_a_loopback_endpoint_are_named(box):
    flags = ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-conf", "join_timeout=1", "--master-addr", "10.88.0.1")
    run = Network(box).nodes(1)[0].start(*flags, "--no-python", "true")
    assert "each node looks for the others on itself" in words_of(run)
    assert "give --rdzv-endpoint 10.88.0.1:29400" in run.stderr


def test_a_script_that_picks_its_own_port_is_named(box):
    port = free_port()
    box.write("job.py", f"import os\nos.environ['MASTER_PORT'] = '{port}'\n" + dedent(TRAIN).replace("=12", "=1"))
    words = words_of(box.start("--standalone", "job.py", python=torch_python()))
    assert words.startswith("script-picks-port") and f"--master-port {port}" in words


def test_a_coordinator_that_was_frozen_names_itself_and_the_other_node_is_not_sure(box):
    box.write("job.py", ROLL_CALL)
    flags = ("--max-restarts", 1, "--rdzv-conf", "keep_alive_interval=0.5,keep_alive_max_attempt=1,timeout=3")
    first, second = start_all(Network(box).nodes(2), *flags, "job.py")
    second.wait_for("world=2")
    first.process.send_signal(signal.SIGSTOP)
    assert second.code == 1
    assert (second.cause["host"], second.cause["confidence"]) == ("n1", "likely")
    first.process.send_signal(signal.SIGCONT)
    first.wait_for("failed [node-lost]: the coordinator on n1 was lost: its launcher stood still")
