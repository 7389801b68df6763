"""Jobs whose coordinator is elected by a real etcd."""

import os
import shutil
import signal
import subprocess

import pytest
from network import GLOO_ROLL_CALL, QUICK_KEEP_ALIVE, ROLL_CALL, Network, finish, manual_example, roll_calls
from support import torch_python

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="needs etcd (Debian's etcd-server)")


class Site:
    """Three nodes, and a fourth machine named "etcd1"."""

    def __init__(self, box):
        self.box = box
        network = Network(box)
        *self.nodes, self.server = network.nodes(4)
        network.add_name(self.server.address, "etcd1")
        box.write("main.py", ROLL_CALL)

    def start_etcd(self, *flags, scheme="http"):
        arguments = manual_example("etcd server", "etcd").replace("http:", f"{scheme}:").split()
        etcd = self.server.start(*arguments, *flags, program="etcd")
        etcd.wait_for("ready to serve client requests")
        return etcd

    def start(self, index, nnodes, *flags, conf="last_call_timeout=0", endpoint="etcd1", **options):
        where = ("--rdzv-backend", "etcd-v2", "--rdzv-endpoint", endpoint, "--rdzv-id", "job", "--rdzv-conf", conf)
        return self.nodes[index].start(
            "--nnodes", nnodes, *where, "--shutdown-timeout", 2, *flags, "main.py", **options
        )

    def start_pair(self, *flags, **options):
        """A job of 1:2 nodes, in which the first is the coordinator."""
        first = self.start(0, "1:2", *flags, **options)
        first.wait_for("world=1")
        second = self.start(1, "1:2", *flags, **options)
        for run in (first, second):
            run.wait_for("world=2")
        return first, second


@pytest.fixture
def site(box):
    return Site(box)


def test_the_manuals_example_runs_twice_with_one_id(site):
    site.start_etcd()
    site.box.write("stop", "")
    for _ in range(2):
        runs = [node.start(*manual_example("etcd job").split()) for node in site.nodes]
        finish(site.box, *runs)
        assert sorted(roll_calls(run)[0] for run in runs) == [(0, 3, 0), (1, 3, 0), (2, 3, 0)]


def test_a_gloo_job_survives_its_coordinators_node_and_a_restart_of_etcd(site):
    etcd = site.start_etcd()
    site.box.write("main.py", GLOO_ROLL_CALL)
    _, second = site.start_pair("--max-restarts", 1, python=torch_python())
    etcd.process.kill()
    assert etcd.code == -signal.SIGKILL
    site.box.write("crash1", "")
    second.wait_for("etcd has not recorded the round")
    site.start_etcd()
    second.wait_for("world=2 restarts=1")
    site.nodes[0].kill()
    second.wait_for("world=1")
    finish(site.box, second)
    assert roll_calls(second) == [(1, 2, 0), (1, 2, 1), (0, 1, 1)]


def test_a_running_job_does_not_need_etcd(site):
    etcd = site.start_etcd()
    runs = site.start_pair()
    etcd.process.kill()
    finish(site.box, *runs)
    assert roll_calls(runs[1]) == [(1, 2, 0)]


def test_a_coordinator_that_is_told_to_stop_hands_over(site):
    site.start_etcd()
    first, second = site.start_pair()
    first.process.terminate()
    assert first.code == 128 + signal.SIGTERM
    second.wait_for("world=1 restarts=0")
    finish(site.box, second)


def test_a_coordinator_that_was_cut_off_steps_down_and_rejoins(site):
    site.start_etcd()
    first, second = site.start_pair(conf=f"last_call_timeout=0,{QUICK_KEEP_ALIVE}")
    site.nodes[0].cut_off()
    second.wait_for("world=1")
    assert len(roll_calls(first)) == 2, "without etcd's consent it must not start a world of its own"
    site.nodes[0].reconnect()
    second.wait_for("world=2", count=2)
    finish(site.box, first, second)


def test_a_new_launcher_starts_no_second_world_beside_one_that_is_cut_off(site):
    site.start_etcd()
    first = site.start(0, "1:2")
    first.wait_for("world=1")
    site.nodes[0].cut_off()
    impatient = site.start(2, "1:2", conf="last_call_timeout=0,timeout=20")  # twice the coordinator's lease
    second = site.start(1, "1:2")
    assert impatient.code == 1
    assert "may still be running" in impatient.cause["summary"]
    assert "etcdctl del --prefix /torchelastic/p2p/ddprun/job/" in impatient.stderr
    site.nodes[0].reconnect()
    second.wait_for("world=2")
    finish(site.box, first, second)
    assert roll_calls(second) == [(1, 2, 0)]


@pytest.mark.parametrize("machine_is_gone", [False, True])
def test_an_id_can_be_used_again_once_the_old_job_is_certainly_over(site, machine_is_gone):
    site.start_etcd()
    _, second = site.start_pair()
    if machine_is_gone:
        site.nodes[0].cut_off()
        site.nodes[0].kill()
        second.process.terminate()
        assert second.code == 128 + signal.SIGTERM
    else:
        site.nodes[1].signal_all(signal.SIGSTOP)
        site.nodes[0].kill()
        site.nodes[1].kill()
    again = site.start(2, "1:2")
    again.wait_for("world=1")
    finish(site.box, again)


def test_a_server_that_is_down_is_skipped_or_named(site):
    site.start_etcd()
    lost = site.start(0, 1, endpoint="etcd1:1", conf="timeout=1")
    assert lost.code == 1
    assert lost.cause["id"] == "rendezvous-timeout"
    assert "etcd at etcd1:1" in lost.cause["summary"]
    finish(site.box, site.start(0, 1, endpoint="etcd1:1,etcd1:2379"))


def test_tls_is_verified_both_ways(site):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program, to make certificates")
    for name in ("etcd1", "client"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN={name}"
        names = f"-addext subjectAltName=DNS:{name},IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(["openssl", *request.split(), *names.split()], cwd=site.box.folder, check=True)
    # etcd's gateway is itself a client of etcd, with the server's certificate.
    site.box.write("trusted.pem", "".join((site.box.folder / f"{n}.pem").read_text() for n in ("etcd1", "client")))
    server = "--cert-file etcd1.pem --key-file etcd1.key --client-cert-auth --trusted-ca-file trusted.pem"
    site.start_etcd(*server.split(), scheme="https")

    identity = "ssl_cert=client.pem,ssl_cert_key=client.key"
    faults = {
        "certificate verify failed": ("etcd1", f"ca_cert=client.pem,{identity}"),
        "mismatch": (site.server.address, f"ca_cert=etcd1.pem,{identity}"),
        "certificate": ("etcd1", "ca_cert=etcd1.pem"),
        "absent.pem: No such file": ("etcd1", "ca_cert=absent.pem"),
    }
    runs = {
        words: site.start(0, 1, endpoint=endpoint, conf=f"timeout=3,protocol=https,{conf}")
        for words, (endpoint, conf) in faults.items()
    }
    for words, run in runs.items():
        assert run.code == 1
        assert words in run.cause["summary"]
    finish(site.box, *[site.start(n, 2, conf=f"protocol=https,ca_cert=etcd1.pem,{identity}") for n in range(2)])

    (site.box.folder / "authorities").mkdir()
    shutil.copy(site.box.folder / "etcd1.pem", site.box.folder / "authorities")
    subprocess.run(["openssl", "rehash", "authorities"], cwd=site.box.folder, check=True)
    for trust in ({"SSL_CERT_DIR": "absent:authorities"}, {"SSL_CERT_FILE": "etcd1.pem"}):
        finish(site.box, site.start(0, 1, conf=f"protocol=https,{identity}", env=trust))


def test_a_certificate_on_a_file_system_that_hangs_does_not_freeze_the_launcher(site):
    os.mkfifo(site.box.folder / "ca.pem")  # opening it blocks for good
    run = site.start(0, 1, conf="timeout=1,protocol=https,ca_cert=ca.pem")
    assert run.code == 1
    assert "the TLS files have not been read" in run.cause["summary"]
