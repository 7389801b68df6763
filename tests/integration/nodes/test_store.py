"""The ranks' store, with PyTorch's clients and with clients that misbehave."""

import contextlib
import random
import re
import signal
import socket
import struct
from pathlib import Path

import pytest
from support import PATIENCE, free_port, torch_python

GREETING = b"\x00\xce\xf7\x85\x3c"
SET, GET, ADD, WAIT = b"\x01", b"\x03", b"\x04", b"\x06"


def text(data):
    return struct.pack("<Q", len(data)) + data


class HeldJob:
    """A job that runs until told to end, so that the test can talk to its store."""

    def __init__(self, box, *flags, **options):
        self._box = box
        script = 'echo "port $MASTER_PORT."; until [ -e stop ]; do sleep 0.05; done'
        self.run = box.start(*flags, "--no-python", "sh", "-c", script, **options)
        self.run.wait_for(".\n")
        self.port = int(re.search(r"port (\d+)", self.run.stdout)[1])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def assert_store_answers(self):
        with self.connect() as client:
            client.sendall(GREETING + SET + text(b"/n") + text(b"40") + ADD + text(b"/n") + struct.pack("<q", 2))
            assert client.recv(8) == struct.pack("<q", 42)

    def finish(self):
        self.assert_store_answers()
        self._box.write("stop", "")
        assert self.run.code == 0


def is_disconnected(client):
    with contextlib.suppress(ConnectionResetError):
        while client.recv(1 << 16):
            pass
    return True


@pytest.mark.parametrize("version", ["1.11", "2.1", "2.8.0", "2.14.1"])
def test_each_torch_release_all_reduces_and_broadcasts_through_the_store(box, version):
    box.write(
        "job.py",
        """
        import datetime, os, torch, torch.distributed as dist
        assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "True"
        dist.init_process_group("gloo")
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), 2, False,
                              datetime.timedelta(seconds=100))
        blob = b"0123456789abcdef" * (2 << 20)
        if dist.get_rank() == 0:
            store.set("blob", blob)
        assert store.get("blob") == blob
        dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))
        if dist.get_rank() == 0:
            print("total", total.item(), store.delete_key("blob"), store.delete_key("blob"))
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    run = box.run("--nproc", 2, "--master-port", free_port(), "job.py", python=torch_python(version))
    assert run.code == 0, run.stderr
    assert "total 3 True False" in run.stdout


@pytest.mark.parametrize(
    ("version", "env"), [("2.1", {}), ("2.14.1", {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})], ids=["old", "unshared"]
)
def test_a_script_may_choose_its_own_port_where_torchrun_lets_it(box, version, env):
    box.write(
        "job.py",
        f"""
        import os, torch.distributed as dist
        os.environ["MASTER_PORT"] = "{free_port()}"
        dist.init_process_group("gloo")
        print("joined", dist.get_world_size())
        dist.destroy_process_group()
        """,
    )
    run = box.run("--standalone", "job.py", python=torch_python(version), env=env)
    assert (run.code, run.stdout) == (0, "joined 1\n"), run.stderr


def test_garbage_costs_only_its_own_connection(box):
    job = HeldJob(box, "--master-port", free_port())
    noise = random.Random(1)
    for opening in (b"GET / HTTP/1.1\r\n\r\n", GREETING + SET + struct.pack("<Q", 2**63), GREETING + b"\x0dDDPR"):
        with job.connect() as client, contextlib.suppress(ConnectionError):
            client.sendall(opening + b"\xff" * 64)
            assert is_disconnected(client)
    for _ in range(200):
        with job.connect() as client, contextlib.suppress(ConnectionError):
            client.sendall(noise.choice([b"", GREETING]) + noise.randbytes(noise.randrange(200)))
    job.finish()


@pytest.mark.parametrize(
    ("request_bytes", "complaint"),
    [(b"\x63", "operation 99"), (SET + text(b"k") + struct.pack("<Q", 2**31), "the limit is 1 GiB")],
    ids=["unknown-op", "too-large"],
)
def test_a_request_that_cannot_be_served_names_the_way_out(box, request_bytes, complaint):
    job = HeldJob(box)
    with job.connect() as client:
        client.sendall(GREETING + b"\x0d\x01\x00\x00\x00" + request_bytes)
        assert is_disconnected(client)
    job.run.wait_for(complaint)
    job.run.wait_for("TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1")
    job.finish()


def test_a_burst_of_ranks_may_use_nearly_every_descriptor_and_a_shortage_is_named(box):
    job = HeldJob(box, prefix=("prlimit", "--nofile=400:400"))
    with contextlib.ExitStack() as held:
        job.run.process.send_signal(signal.SIGSTOP)
        clients = [held.enter_context(job.connect()) for _ in range(340)]
        for client in clients:
            client.sendall(GREETING + b"\x0dping")
        job.run.process.send_signal(signal.SIGCONT)
        assert [client.recv(4) for client in clients] == [b"ping"] * len(clients)
        assert "have to wait" not in job.run.stderr
        for _ in range(100):
            held.enter_context(job.connect()).sendall(GREETING + b"\x0dping")
        job.run.wait_for("have to wait")
    job.finish()


def test_stalled_clients_hold_up_nobody_and_cost_one_copy(box):
    job = HeldJob(box)
    with contextlib.ExitStack() as held:
        clients = [held.enter_context(job.connect()) for _ in range(52)]
        clients[0].sendall(GREETING + SET + text(b"/half") + struct.pack("<Q", 2**29) + b"x")
        clients[1].sendall(GREETING + SET + text(b"/big") + text(bytes(16 << 20)))
        for client in clients[2:]:
            client.sendall(GREETING + WAIT + struct.pack("<Q", 1) + text(b"/big"))
            assert client.recv(1) == b"\x00"
            client.sendall((GET + text(b"/big")) * 100)  # and never reads the 1.6 GB
        job.assert_store_answers()
        resident_kib = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{job.run.pid}/status").read_text())[1])
        assert resident_kib < 200 << 10
        job.finish()
