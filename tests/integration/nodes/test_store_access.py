"""Who gets into the ranks' store: every rank, by whatever way it comes, and nobody else."""

import re
import subprocess
import sys

import pytest
from network import Network, finish
from support import need, torch_python

# client.py HOST PORT [UID] exits 0 if the store answers.
CLIENT = """
    import os, socket, sys
    if len(sys.argv) > 3:
        os.setuid(int(sys.argv[3]))
    client = socket.socket()
    client.connect((sys.argv[1], int(sys.argv[2])))
    client.sendall(bytes.fromhex("00cef7853c0d01000000"))
    sys.exit(0 if client.recv(4) else 1)
"""
HOLD = 'echo "port $MASTER_PORT."; until [ -e stop ]; do sleep 0.05; done'
REACH = f"{sys.executable} client.py $MASTER_ADDR $MASTER_PORT"
STRANGER = 12345


@pytest.fixture
def nodes(box):
    box.write("client.py", CLIENT)
    return Network(box).nodes(3)


def shell(script):
    return ("--no-python", "sh", "-ec", script)


def pair(nodes, backend, script):
    where = ("--nnodes", 2, "--rdzv-backend", backend, "--rdzv-endpoint", f"{nodes[0].address}:29400")
    return [node.start(*where, "--node-rank", rank, *shell(script)) for rank, node in enumerate(nodes[:2])]


def port_of(run):
    run.wait_for(".\n")
    return re.search(r"port (\d+)", run.stdout)[1]


def gets_in(node, *arguments):
    return node.start("client.py", *arguments, program=sys.executable).code == 0


def translate(node, hook, rule):
    need("nft")
    table = f"table ip t {{\nchain c {{\ntype nat hook {hook} priority 0\n{rule}\n}}\n}}\n"
    subprocess.run([*map(str, node.prefix), "nft", "-f", "-"], input=table, text=True, check=True)


def test_a_script_may_name_the_machine_as_master_addr(box, nodes):
    nodes[0].replace_file("/etc/hosts", "127.0.0.1 localhost\n127.0.1.1 n1\n")
    box.write(
        "job.py",
        """
        import os, socket, torch.distributed as dist
        os.environ["MASTER_ADDR"] = socket.gethostname()
        dist.init_process_group("gloo")
        dist.destroy_process_group()
        """,
    )
    finish(box, nodes[0].start("job.py", python=torch_python()))


@pytest.mark.parametrize("flags", [(), ("--master-port", 29500)], ids=["standalone", "static"])
def test_a_one_node_job_serves_its_user_at_every_address_and_nobody_else(box, nodes, flags):
    here, other, _ = nodes
    run = here.start(*flags, *shell(HOLD))
    port = port_of(run)
    for host in ("127.0.0.1", "127.0.1.1", here.address):
        assert gets_in(here, host, port)
    assert not gets_in(other, here.address, port)
    run.wait_for(f"turned away {other.address}")
    assert not gets_in(here, here.address, port, STRANGER)
    run.wait_for(f"turned away a process of user {STRANGER}")
    finish(box, run)


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_only_the_rounds_nodes_get_in_on_any_of_their_interfaces(box, nodes, backend):
    first, second, outsider = nodes
    for node, address in ((first, "10.89.0.1"), (second, "10.89.0.2")):
        node.ip(f"address add {address}/24 dev eth0")
    runs = pair(nodes, backend, HOLD)
    ports = {port_of(runs[1]), "29400"}
    assert gets_in(second, "10.89.0.1", port_of(runs[1]))
    assert all(gets_in(second, first.address, port) for port in ports)
    tries = [outsider.start("client.py", first.address, port, program=sys.executable) for port in ports]
    tries += [first.start("client.py", first.address, port, STRANGER, program=sys.executable) for port in ports]
    assert [each.code for each in tries] == [1] * len(tries)
    finish(box, *runs)


def test_another_user_cannot_write_by_hanging_up_at_once(box, nodes):
    run = nodes[0].start(*shell(HOLD))
    box.write(
        "write.py",
        f"""
        import os, signal, socket, struct
        def text(data):
            return struct.pack("<Q", len(data)) + data
        def send(request):
            client = socket.socket()
            client.connect(("127.0.0.1", {port_of(run)}))
            client.sendall(bytes.fromhex("00cef7853c") + request)
            return client
        os.kill({run.pid}, signal.SIGSTOP)
        os.seteuid({STRANGER})
        send(b"\\x01" + text(b"/lr") + text(b"999")).close()
        os.seteuid(0)
        os.kill({run.pid}, signal.SIGCONT)
        input()
        print("keys", struct.unpack("<Q", send(b"\\x07").recv(8))[0])
        """,
    )
    writer = nodes[0].start("write.py", program=sys.executable, stdin=subprocess.PIPE)
    run.wait_for("turned away")
    writer.process.communicate(b"\n")
    assert writer.stdout == "keys 0\n"
    finish(box, run)


def test_ranks_behind_a_nat_that_the_launchers_link_does_not_cross(box, nodes):
    first, second, _ = nodes
    translate(second, "postrouting", "tcp dport != 29400 snat to 10.90.0.7")
    first.ip(f"route add 10.90.0.7 via {second.address}")
    finish(box, *pair(nodes, "c10d", REACH))


def test_ranks_that_come_through_a_sidecar_proxy_of_another_user(box, nodes):
    box.write(
        "sidecar.py",
        """
        import os, select, socket, struct, threading
        def carry(near):
            port = struct.unpack("!2xH", near.getsockopt(socket.SOL_IP, 80, 16)[:4])[0]  # SO_ORIGINAL_DST
            with near, socket.socket() as far:
                far.bind(("127.0.0.6", 0))
                far.connect(("10.88.0.1", port))
                while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                    (far if source is near else near).sendall(data)
        os.setuid(1337)
        server = socket.create_server(("", 15006))
        print("listening", flush=True)
        while True:
            threading.Thread(target=carry, args=server.accept()[:1]).start()
        """,
    )
    nodes[0].start("sidecar.py", program=sys.executable).wait_for("listening")
    translate(nodes[0], "prerouting", "meta l4proto tcp redirect to :15006")
    finish(box, *pair(nodes, "c10d", REACH))


def test_a_rank_that_changes_user(box, nodes):
    finish(box, nodes[0].start(*shell(f"{REACH} {STRANGER}")))


def test_a_rank_in_a_container_with_a_network_of_its_own(box, nodes):
    box.write(
        "container.sh",
        f"""
        ip link add inside type veth peer name outside netns $1
        ip address add 172.17.0.2/24 dev inside; ip link set inside up
        nsenter -t $1 --net sh -ec 'ip address add 172.17.0.1/24 dev outside; ip link set outside up'
        exec {sys.executable} client.py 172.17.0.1 $MASTER_PORT {STRANGER}
        """,
    )
    finish(box, nodes[0].start(*shell("unshare --net sh -e container.sh $PPID")))


def test_a_container_that_dockers_daemon_started(box, nodes):
    """A cgroup namespace gives a child of the test's own cgroup the path of a container's."""
    box.write(
        "machine.sh",
        f"""
        cd "$PWD"; mkdir cgroup
        grep -qw cgroup2 /proc/mounts && mount -t cgroup2 none cgroup || exit 77
        mkdir cgroup/test-$$ || exit 77
        mkdir -p cgroup/test-$$/docker/1
        (echo 0 >cgroup/test-$$/cgroup.procs; exec unshare --cgroup "$@") &
        until [ -s port ]; do sleep 0.05; done
        client="{sys.executable} client.py 127.0.0.1 $(cat port) 1000"
        (echo 0 >cgroup/test-$$/cgroup.procs; exec $client); echo "outside $?"
        (echo 0 >cgroup/test-$$/docker/1/cgroup.procs; exec $client); echo "inside $?"
        touch stop; wait
        until find cgroup/test-$$ -depth -type d -delete; do sleep 0.05; done
        """,
    )
    prefix = (*nodes[0].prefix, "unshare", "--mount", "--cgroup", "sh", "machine.sh")
    run = box.start(*shell(f"echo $MASTER_PORT >port; {HOLD}"), prefix=prefix)
    if run.code == 77:
        pytest.skip("cannot make a cgroup v2")
    assert re.findall(r"\w+side \d", run.stdout) == ["outside 1", "inside 0"], run.stderr
