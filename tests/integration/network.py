"""Nodes in network namespaces of their own, joined by a bridge that leads nowhere else."""

import os
import re
import signal
import subprocess

import pytest
from support import ROOT, need_namespaces, wait_until

# A silent node is warned of after 3 s and given up after 12 s.
QUICK_KEEP_ALIVE = "keep_alive_interval=1"

# Ranks that say where they are and stay until the file "stop" appears.
ROLL_CALL = """
    import os, time
    e = os.environ
    print(f"up rank={e['RANK']} world={e['WORLD_SIZE']} restarts={e['TORCHELASTIC_RESTART_COUNT']}")
    while not os.path.exists("stop"):
        if os.path.exists(crash := f"crash{e['RANK']}"):
            os.remove(crash)
            raise ValueError("told to crash")
        time.sleep(0.05)
"""

# The same over gloo, so that losing a node also breaks the survivors' collectives.
GLOO_ROLL_CALL = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    def total(value):
        dist.all_reduce(tensor := torch.tensor([int(value)]))
        return tensor.item()
    rank = dist.get_rank()
    print(f"up rank={rank} world={total(1)} restarts={os.environ['TORCHELASTIC_RESTART_COUNT']}")
    while not total(os.path.exists("stop")):
        if os.path.exists(crash := f"crash{rank}"):
            os.remove(crash)
            raise ValueError("told to crash")
        time.sleep(0.1)
    dist.destroy_process_group()
"""


def roll_calls(run):
    """(rank, world size, restart count) of each start of the scripts above."""
    return [tuple(map(int, found)) for found in re.findall(r"up rank=(\d+) world=(\d+) restarts=(\d+)", run.stdout)]


def finish(box, *runs):
    """Lets the scripts above end, and expects every launcher to succeed."""
    box.write("stop", "")
    assert [run.code for run in runs] == [0] * len(runs), [run.stderr for run in runs]


def manual_example(name, program="ddprun"):
    """The arguments of a command that the manual marks as tested."""
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("multi-node.md", "etcd.md"))
    return re.search(rf"<!-- tested: {name} -->\n```sh\n{program} (.*?)\n```", manual, re.S)[1].replace("\\\n", "")


class Node:
    """A machine whose host name does not resolve."""

    def __init__(self, network, number, mtu=1500):
        self._network = network
        self.name = f"n{number}"
        self.address = f"10.88.0.{number}"
        self.address6 = f"fd88::{number}"
        self._port = f"to{number}"
        self._pid = network.make_namespaces(self.name)
        self.prefix = ("nsenter", "-t", self._pid, "--net", "--uts", "--mount", f"--wd={network.box.folder}")
        network.ip(network.hub, f"link add {self._port} mtu {mtu} type veth peer name eth0 mtu {mtu} netns {self._pid}")
        network.ip(network.hub, f"link set {self._port} master br0 up")
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def add_ipv6(self):
        self.ip(f"address add {self.address6}/64 dev eth0 nodad")

    def start(self, *arguments, env=None, **options):
        env = {"GLOO_SOCKET_IFNAME": "eth0"} | (env or {})
        return self._network.box.start(*arguments, prefix=self.prefix, env=env, **options)

    def replace_file(self, path, text):
        """Only this machine sees it."""
        if not os.path.exists(path):
            pytest.skip(f"needs {path}, to mount another over it")
        own = self._network.box.write(f"{self.name}{path}", text)
        subprocess.run([*map(str, self.prefix), "mount", "--bind", own, path], check=True)

    def ip(self, *commands):
        self._network.ip(self._pid, *commands)

    def cut_off(self):
        self._network.ip(self._network.hub, f"link set {self._port} nomaster")

    def reconnect(self):
        self._network.ip(self._network.hub, f"link set {self._port} master br0")

    def signal_all(self, number):
        """Sends a signal to every process on the machine, as a crash or a freeze would."""
        ours = os.readlink(f"/proc/{self._pid}/ns/net")
        for pid in self._network.box.processes():
            try:
                if pid != self._pid and os.readlink(f"/proc/{pid}/ns/net") == ours:
                    os.kill(pid, number)
            except (FileNotFoundError, ProcessLookupError):
                pass

    def kill(self):
        self.signal_all(signal.SIGSTOP)  # or the launcher would see its ranks die first
        self.signal_all(signal.SIGKILL)


class Network:
    def __init__(self, box):
        need_namespaces()
        self.box = box
        self._hosts = box.write("hosts", "127.0.0.1 localhost\n")
        self.hub = self.make_namespaces("hub")
        self.ip(self.hub, "link add br0 type bridge", "link set br0 up")

    def make_namespaces(self, name):
        script = f'hostname {name} && mount --bind "$0" /etc/hosts && ip link set lo up && echo ready && exec sleep 900'
        holder = self.box.start("--net", "--uts", "--mount", "sh", "-c", script, self._hosts, program="unshare")
        wait_until(lambda: holder.stdout or holder.process.poll() is not None, "the namespaces")
        if not holder.stdout:
            pytest.skip(f"cannot set up a network namespace: {holder.stderr}")
        return holder.pid

    def ip(self, pid, *commands):
        command = ["nsenter", "-t", str(pid), "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)

    def add_name(self, address, name):
        with self._hosts.open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def nodes(self, count, mtu=1500):
        return [Node(self, number, mtu) for number in range(1, count + 1)]
