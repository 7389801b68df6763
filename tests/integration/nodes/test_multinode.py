"""How launchers meet, and whom they turn away."""

import contextlib
import resource
import select
import socket
import sys
import threading

import pytest
from network import GLOO_ROLL_CALL, ROLL_CALL, Network, finish, manual_example, roll_calls
from support import free_port, torch_python, wait_until


@pytest.fixture
def static(box):
    """Starts a node of a static job on loopback."""
    box.write("job.py", ROLL_CALL)

    def start(rank, *flags, via=None, **options):
        place = ("--nnodes", 2, "--node-rank", rank, "--master-port", via or start.port)
        return box.start(*place, *flags, "job.py", **options)

    start.port = free_port()
    return start


def connect_when_open(port):
    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    return wait_until(attempt, f"port {port}")


class Relay:
    """Carries connections to a port, so that a test can read them and cut them."""

    def __init__(self, target):
        self._target = target
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.carried = b""
        self.connections = []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            with self._server.accept()[0] as near, connect_when_open(self._target) as far:
                self.connections.append(near)
                with contextlib.suppress(OSError):
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                        self.carried += data
                        (far if source is near else near).sendall(data)


@pytest.mark.parametrize("example", ["static", "elastic"])
def test_the_manuals_examples_run(box, example):
    command = manual_example(example)
    box.write("main.py", ROLL_CALL)
    network = Network(box)
    network.add_name("10.88.0.1", "node1")
    runs = [node.start(*command.replace("$N", str(n)).split()) for n, node in enumerate(network.nodes(2))]
    for run in runs:
        run.wait_for("world=4", count=2)
    finish(box, *runs)


def test_a_failure_on_node_1_is_the_verdict_on_every_node(box):
    box.write("job.py", GLOO_ROLL_CALL)
    nodes = Network(box).nodes(2)
    flags = ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", nodes[1].address, "job.py")
    runs = [node.start(*flags, python=torch_python()) for node in nodes]
    runs[1].wait_for("up rank=1 world=2")
    box.write("crash1", "")
    for run in runs:
        assert run.code == 1
        assert (run.cause["rank"], run.cause["host"]) == (1, "n2")
        assert "told to crash" in run.stderr
    assert runs[0].cause == runs[1].cause


def test_kubeflows_variables_work_and_a_name_may_come_late(box):
    box.write("job.py", ROLL_CALL)
    network = Network(box)
    nodes = network.nodes(2)
    for node in nodes:
        node.add_ipv6()
    pet = {"PET_NNODES": 2, "PET_NPROC_PER_NODE": 2, "PET_MASTER_ADDR": "job-node-0-0.job", "PET_MASTER_PORT": 29500}
    runs = [node.start("job.py", env=pet | {"PET_NODE_RANK": rank}) for rank, node in enumerate(nodes)]
    runs[0].wait_for("missing: node rank 1")
    runs[1].wait_for("does not resolve")
    network.add_name(nodes[0].address6, "job-node-0-0.job")
    runs[1].wait_for("world=4", count=2)
    finish(box, *runs)
    assert sorted(roll_calls(runs[1])) == [(2, 4, 0), (3, 4, 0)]


def test_a_timeout_tells_refused_unreachable_and_unresolvable_apart(box):
    here, idle = Network(box).nodes(2)
    words = {idle.address: "refused", "10.99.0.1": "unreachable", "nowhere.invalid": "does not resolve"}
    flags = ("--nnodes", 2, "--node-rank", 1, "--rdzv-conf", "timeout=2", "--no-python")
    runs = {word: here.start(*flags, "--master-addr", address, "true") for address, word in words.items()}
    for word, run in runs.items():
        assert run.code == 1
        assert run.cause["id"] == "rendezvous-timeout"
        assert word in run.cause["summary"]


def c10d(endpoint):
    return ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", endpoint)


def test_a_slow_name_server_is_named_and_its_late_answer_is_used(box):
    box.write("job.py", ROLL_CALL)
    first, second = Network(box).nodes(2)
    box.write(
        "name_server.py",
        f"""
        import os, socket, time
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("127.0.0.1", 53))
        print("listening", flush=True)
        record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton("{first.address}")
        queries = [server.recvfrom(512) for _ in ("A", "AAAA")]  # later look-ups get no answer
        while not os.path.exists("answer"):
            time.sleep(0.05)
        for query, client in queries:
            count = int(query[-3] == 1)
            header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, count, 0, 0, 0, 0])
            server.sendto(header + query[12:] + record * count, client)
        time.sleep(900)
        """,
    )
    second.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    second.start("name_server.py", program=sys.executable).wait_for("listening")
    runs = [first.start(*c10d(first.address), "job.py"), second.start(*c10d("slow.test."), "job.py")]
    runs[1].wait_for("the name server does not answer")
    box.write("answer", "")
    runs[1].wait_for("world=2")
    finish(box, *runs)


def test_a_node_hosts_at_the_address_of_its_own_name_though_no_interface_has_it(box):
    box.write("job.py", ROLL_CALL)
    first, second = Network(box).nodes(2)
    first.replace_file("/etc/hosts", "10.99.0.1 n1\n")  # its address as seen from beyond a NAT
    runs = [first.start(*c10d("10.99.0.1"), "job.py"), second.start(*c10d(first.address), "job.py")]
    runs[1].wait_for("world=2")
    finish(box, *runs)


def test_a_node_does_not_host_for_its_namesake_in_another_domain(box):
    box.write("job.py", ROLL_CALL)
    network = Network(box)
    nodes = network.nodes(2)
    network.add_name(nodes[0].address, "n2.other-rack")
    runs = [node.start(*c10d("n2.other-rack"), "job.py") for node in nodes]
    runs[1].wait_for("world=2")
    finish(box, *runs)


def test_a_node_hosts_before_its_full_name_is_in_dns(box):
    box.write("job.py", ROLL_CALL)
    first, second = Network(box).nodes(2)
    runs = [first.start(*c10d("n1.job.invalid"), "job.py"), second.start(*c10d(first.address), "job.py")]
    runs[1].wait_for("world=2")
    finish(box, *runs)


def test_master_addr_fits_into_a_url_where_the_endpoint_has_both_kinds_of_address(box):
    network = Network(box)
    nodes = network.nodes(2)
    for node in nodes:
        node.add_ipv6()
    for address in (nodes[0].address6, nodes[0].address):
        network.add_name(address, "head")
    command = (*c10d("head"), "--no-python", "printenv", "MASTER_ADDR")
    for run in [node.start(*command, env={"RESOLV_MULTI": "on"}) for node in nodes]:
        assert (run.code, run.stdout) == (0, f"{nodes[0].address}\n")


def test_a_connection_that_a_firewall_forgot_is_replaced(box):
    box.write("job.py", ROLL_CALL)
    first, second = Network(box).nodes(2)
    flags = (*c10d(first.address), "--rdzv-conf", "keep_alive_interval=1", "job.py")
    runs = [first.start(*flags), second.start(*flags)]
    runs[1].wait_for("world=2")
    sockets = second.start("-Htn", "state", "established", program="ss")
    assert sockets.code == 0
    port = sockets.stdout.split()[2].rpartition(":")[2]
    first.ip(f"rule add ipproto {socket.IPPROTO_TCP:d} dport {port} blackhole")
    runs[1].wait_for("is answering again")
    finish(box, *runs)
    assert roll_calls(runs[1]) == [(1, 2, 0)]


def test_two_machines_that_both_claim_node_rank_0_are_told(box):
    nodes = Network(box).nodes(2)
    flags = ("--nnodes", 2, "--master-addr", nodes[0].address, "--rdzv-id", "job", "--no-python", "true")
    for run in [node.start(*flags) for node in nodes]:
        assert run.code == 1
        assert run.cause["id"] == "rendezvous-mismatch"
        assert "node rank 0 is used twice, on n1 and on n2" in run.stderr


def test_a_strangers_job_is_turned_away_without_harm(box, static):
    first = static(0, "--rdzv-id", "ours")
    stranger = static(1, "--rdzv-id", "theirs")
    assert stranger.code == 1
    assert stranger.cause["id"] == "rendezvous-mismatch"
    first.wait_for("--rdzv-id 'theirs'")
    finish(box, first, static(1, "--rdzv-id", "ours"))


def test_one_ecc_error_does_not_evict_a_node_that_nothing_can_replace(box, static):
    box.write(
        "job.py",
        """
        import os, time
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            if os.environ["RANK"] == "1":
                raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
            time.sleep(600)
        """,
    )
    runs = [static(rank, "--max-restarts", 1) for rank in (0, 1)]
    finish(box, *runs)
    assert "attempt 0 failed [gpu-hardware-fault]" in runs[1].stderr


def test_a_refusal_on_one_node_is_shown_on_all(box, static):
    first = static(0)
    second = box.start("--nnodes", 2, "--node-rank", 1, "--master-port", static.port, "absent.py")
    for run in (first, second):
        assert run.code == 1
        assert "absent.py" in run.stderr
    assert first.cause == second.cause


@pytest.mark.parametrize("torchrun_rank", [0, 1])
def test_a_torchrun_peer_is_named(box, static, torchrun_rank):
    flags = ("--nnodes", 2, "--node-rank", torchrun_rank, "--master-port", static.port, "--rdzv-id", "job", "job.py")
    box.start("-m", "torch.distributed.run", *flags, program=torch_python())
    ours = static(1 - torchrun_rank, "--rdzv-id", "job")
    assert ours.code == 1
    assert ours.cause["id"] == "rendezvous-mismatch"
    assert "cannot mix torchrun and ddprun" in ours.stderr


def test_a_brief_break_disturbs_nothing_and_the_token_never_travels(box, static):
    env = {"DDPRUN_TOKEN": "correct-horse-battery"}
    first = static(0, env=env)
    relay = Relay(static.port)
    second = static(1, via=relay.port, env=env)
    second.wait_for("up rank=1")
    relay.connections[0].shutdown(socket.SHUT_RDWR)
    wait_until(lambda: len(relay.connections) == 2, "the launcher to reconnect")
    finish(box, first, second)
    assert roll_calls(second) == [(1, 2, 0)]
    assert first.stderr == second.stderr == ""
    assert b"DDPR" in relay.carried and b"horse" not in relay.carried


def test_with_a_token_outsiders_can_neither_join_nor_use_the_store(box):
    box.write("job.py", ROLL_CALL)
    first, second, outsider = Network(box).nodes(3)
    flags = ("--nnodes", 2, "--master-addr", first.address, "--rdzv-id", "job", "--node-rank")
    runs = [first.start(*flags, 0, "job.py", env={"DDPRUN_TOKEN": "right"})]
    for token in ("wrong", None):
        intruder = outsider.start(*flags, 1, "job.py", env={"DDPRUN_TOKEN": token})
        assert intruder.code == 1
        assert "DDPRUN_TOKEN" in intruder.cause["summary"]
    runs.append(second.start(*flags, 1, "job.py", env={"DDPRUN_TOKEN": "right"}))
    runs[1].wait_for("up rank=1")
    box.write(
        "ping.py",
        f"""
        import socket
        client = socket.create_connection(("{first.address}", 29500))
        client.sendall(bytes.fromhex("00cef7853c0d01000000"))
        exit(0 if client.recv(4) else 1)
        """,
    )
    assert second.start("ping.py", program=sys.executable).code == 0
    assert outsider.start("ping.py", program=sys.executable).code == 1
    runs[0].wait_for(f"turned away {outsider.address}")
    finish(box, *runs)


def test_a_thousand_idle_connections_and_oversized_messages_disturb_no_job(box, static):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    first = static(0, prefix=("prlimit", "--nofile=512:512"))
    handshake = b"\x00\xce\xf7\x85\x3c\x0dDDPR\x02" + bytes(25)
    with contextlib.ExitStack() as held:
        for _ in range(1000):
            held.enter_context(connect_when_open(static.port))
        for junk in (b"\xff\xff\xff\x7f", b"\x01\x00\x00\x00\x07", b"\x05\x00\x00\x00\x00abcd"):
            held.enter_context(connect_when_open(static.port)).sendall(handshake + junk)
        second = static(1)
        first.wait_for("up rank=0 world=2")
        finish(box, first, second)
