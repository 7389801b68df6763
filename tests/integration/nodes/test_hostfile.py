"""--hostfile, against a real sshd on each node."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from network import Network, manual_example
from support import DDPRUN, need, torch_python, wait_until

# A silent connection is given up after 4 s.
QUICK_SILENCE = ("--rdzv-conf", "keep_alive_interval=0.5,keep_alive_max_attempt=2")

SAVES_WHEN_STOPPED = """
    import os, signal, sys, time
    def save(number, _):
        for _ in range(3000):
            print("saving" * 20)
        open(f"saved{os.environ['RANK']}", "w").write(signal.Signals(number).name)
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGINT, save)
    signal.signal(signal.SIGUSR1, lambda *_: print("nudged"))
    print("up")
    while not os.path.exists("stop"):
        time.sleep(0.05)
"""


class Cluster:
    """n1 and n2 run sshd. They are aliases that only ssh knows. `desk` is in no job."""

    def __init__(self, box):
        for program in ("ssh", "ssh-keygen", "/usr/sbin/sshd"):
            need(program)
        self.box = box
        self.n1, self.n2, self.desk = Network(box).nodes(3)
        for key in ("key", "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", box.folder / key], check=True)
        box.write("known_hosts", "10.88.0.* " + (box.folder / "host_key.pub").read_text())
        self.configure_ssh()
        box.write(
            "bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {box.folder}/ssh_config "$@"\n', executable=True
        )
        box.write("hostfile", "n1 slots=1\nn2 slots=2\n")
        self._servers = {}
        for node in (self.n1, self.n2):
            self.sh(node, "mount -t tmpfs none /run; mkdir /run/sshd")
            self.serve(node)

    def sh(self, node, script):
        subprocess.run([*map(str, node.prefix), "sh", "-ec", script], check=True)

    def configure_ssh(self, first=""):
        folder = self.box.folder
        self.box.write(
            "ssh_config",
            f"{first}\nHost n1\nHostName {self.n1.address}\nHost n2\nHostName {self.n2.address}\nHost *\n"
            f"IdentityFile {folder}/key\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
            "KexAlgorithms curve25519-sha256\n",
        )

    def serve(self, node, settings=""):
        if old := self._servers.get(node.name):
            old.process.kill()
            old.process.wait()
        folder = self.box.folder
        (home := folder / f"{node.name}.home").mkdir(exist_ok=True)
        config = self.box.write(
            f"{node.name}.sshd",
            f"{settings}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\n"
            "StrictModes no\nPidFile none\n"
            f"SetEnv TEST_MARK={self.box.environment()['TEST_MARK']} HOME={home} TMPDIR={home}\n",
        )
        self._servers[node.name] = node.start("-De", "-f", config, program="/usr/sbin/sshd")
        self._servers[node.name].wait_for("listening")

    def start(self, *arguments, on=None, python=None, env=None, **options):
        path = f"{self.box.folder}/bin:{self.box.environment(python)['PATH']}"
        return (on or self.desk).start(
            "--hostfile", "hostfile", *arguments, env={"PATH": path} | (env or {}), **options
        )

    def start_saving_job(self, *flags, **options):
        self.box.write("job.py", SAVES_WHEN_STOPPED)
        run = self.start(*flags, "job.py", **options)
        run.wait_for("up", 3)
        return run

    def saved(self):
        return [path.read_text() for path in sorted(self.box.folder.glob("saved?"))]

    def running(self):
        """The command line of each process of a job, by pid."""
        found = {}
        for pid in self.box.processes():
            try:
                found[pid] = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
            except OSError:
                continue
        return {pid: line for pid, line in found.items() if line and not line.startswith(("sleep 900", "sshd:"))}

    def pid_of(self, pattern):
        (pid,) = [pid for pid, line in self.running().items() if re.search(pattern, line)]
        return pid

    def wait_until_empty(self):
        wait_until(lambda: not self.running(), "every process of the job to end")

    def close(self):
        """sshd writes its title over its environment, so the workspace cannot find its sessions."""
        ours = {os.readlink(f"/proc/{server.pid}/ns/net") for server in self._servers.values()}
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with contextlib.suppress(OSError):
                if os.readlink(link) in ours:
                    os.kill(int(link.parts[2]), signal.SIGKILL)


@pytest.fixture
def cluster(box):
    made = Cluster(box)
    yield made
    made.close()


def test_the_manuals_first_example_trains_on_two_hosts(cluster, box):
    box.write("hostfile", "n1 slots=1\nn2 slots=1\n")
    box.write(
        "main.py",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        print("total", int(total))
        dist.destroy_process_group()
        """,
    )
    flag, hostfile, *rest = manual_example("hostfile").split()
    assert (flag, hostfile) == ("--hostfile", "hostfile")
    run = cluster.start(*rest, on=cluster.n1, python=torch_python())
    assert (run.code, run.stdout) == (0, "total 2\n" * 2), run.stderr
    assert "ddprun" not in run.stderr


def test_arguments_folder_and_variables_arrive_unchanged(cluster, box):
    arguments = [
        "a b; $(c)",
        "",
        'it\'s "x"',
        "--",
        "line\nbreak",
        "*",
        "\\",
        "!é",
        os.fsdecode(b"\xff"),
        "x" * 100_000,
    ]
    box.write(
        "job.py",
        """
        import json, os, socket, sys
        seen = dict(os.environ, host=socket.gethostname(), folder=os.getcwd())
        seen.update(argv=sys.argv[1:], input=sys.stdin.read())
        print(json.dumps(seen))
        print("to stderr", file=sys.stderr)
        """,
    )
    carried = {"NCCL_DEBUG": "a'b $c\n", "TORCH_HOME": "/t", "PYTHONPATH": "/p", "WANDB_MODE": "offline"}
    run = cluster.start("--export", "WANDB_*", "job.py", *arguments, env=carried | {"PRIVATE": "1"})
    assert (run.code, run.stderr) == (0, "to stderr\n" * 3)
    ranks = sorted(map(json.loads, run.stdout.splitlines()), key=lambda seen: seen["RANK"])
    assert [(seen["host"], seen["LOCAL_WORLD_SIZE"]) for seen in ranks] == [("n1", "1"), ("n2", "2"), ("n2", "2")]
    for seen in ranks:
        assert (seen["argv"], seen["folder"], seen["input"]) == (arguments, str(box.folder), "")
        assert seen["MASTER_ADDR"] == cluster.n1.address
        assert carried.items() <= seen.items()
        assert not {"PRIVATE", "DDPRUN_TOKEN"} & seen.keys()
    assert run.report["outcome"] == "succeeded"


def test_a_host_needs_no_ddprun_and_keeps_no_copy(cluster, box):
    cluster.sh(cluster.n2, f"mount --bind /dev/null {DDPRUN}; mount -t tmpfs -o noexec none n2.home")
    box.write("n1.home/.bashrc", "echo Welcome; printf 'no newline'")
    run = cluster.start("--no-python", "sh", "-c", 'echo ran; ls "$TMPDIR" /tmp | grep "^ddprun[.]......$"; true')
    assert (run.code, run.stdout, run.stderr) == (0, "ran\n" * 3, "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_any_login_shell_will_do(cluster, shell):
    need(shell)
    cluster.serve(cluster.n2, f'ForceCommand {shell} -c "$SSH_ORIGINAL_COMMAND"')
    assert cluster.start("--no-python", "true").code == 0


def test_a_failure_has_one_verdict_and_one_status(cluster, box):
    box.write(
        "job.py",
        """
        import os, time
        time.sleep(0 if os.environ["RANK"] == "2" else 600)
        raise ValueError("bad batch")
        """,
    )
    run = cluster.start("--max-restarts", 1, "job.py")
    assert (run.code, run.cause["id"], run.cause["rank"], run.cause["host"]) == (1, "python-exception", 2, "n2")
    assert [run.stderr.count(text) for text in ("error[", "attempt 0 failed", "report: ")] == [1, 1, 1]
    assert len(run.report["attempts"]) == 1
    assert cluster.start("--no-python", "sh", "-c", "exit 7").code == 7
    cluster.wait_until_empty()


def test_each_job_has_a_token_and_a_port_of_its_own(cluster, box):
    runs = [cluster.start_saving_job(env={"DDPRUN_TOKEN": "stale"}) for _ in range(2)]
    launchers = [pid for pid, line in cluster.running().items() if "--as-host-launcher" in line]
    tokens = {re.search(rb"DDPRUN_TOKEN=(\w+)", Path(f"/proc/{pid}/environ").read_bytes())[1] for pid in launchers}
    assert len(tokens) == 2
    assert not [line for line in cluster.running().values() for token in tokens if token.decode() in line]
    box.write("stop", "")
    assert [run.code for run in runs] == [0, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_every_rank(cluster, number):
    run = cluster.start_saving_job(on=cluster.n1)
    run.process.send_signal(signal.SIGUSR1)
    run.wait_for("nudged", 3)
    os.killpg(run.pid, number)
    assert (run.code, run.report["outcome"], run.stderr.count("error[")) == (128 + number, "interrupted", 1)
    assert f"pid {os.getpid()}" in run.said
    assert cluster.saved() == [number.name] * 3
    cluster.wait_until_empty()


def test_ranks_save_and_end_when_the_front_is_killed(cluster):
    cluster.start_saving_job(on=cluster.n1).process.kill()
    cluster.wait_until_empty()
    assert cluster.saved() == ["SIGTERM"] * 3


def test_ranks_save_and_end_when_the_connections_fall_silent(cluster):
    run = cluster.start_saving_job(*QUICK_SILENCE)
    cluster.desk.cut_off()
    assert (run.code, run.cause["id"]) == (1, "node-lost")
    cluster.wait_until_empty()
    assert cluster.saved() == ["SIGTERM"] * 3


@pytest.mark.parametrize(
    ("victim", "summary"),
    [
        (r"^\S*ssh .* n2 ", "the ssh connection to n2 was lost"),
        (r'"node_rank":1', "the launcher on n2 was killed by SIGKILL"),
    ],
)
def test_losing_one_host_stops_the_others(cluster, victim, summary):
    run = cluster.start_saving_job()
    os.kill(cluster.pid_of(victim), signal.SIGKILL)
    assert (run.code, run.cause["id"], run.cause["summary"]) == (1, "node-lost", summary)
    cluster.wait_until_empty()
    assert cluster.saved()[0] == "SIGTERM"


def test_a_host_that_is_cut_off_is_named_and_stops_its_own_ranks(cluster):
    run = cluster.start_saving_job(*QUICK_SILENCE, on=cluster.n1)
    cluster.n2.cut_off()
    assert (run.code, run.cause["id"], run.cause["host"], run.stderr.count("error[")) == (1, "node-lost", "n2", 1)
    cluster.wait_until_empty()
    assert cluster.saved() == ["SIGTERM"] * 3


def test_a_second_ctrl_c_ends_ranks_that_ignore_the_first(cluster):
    keyboard, terminal = os.openpty()
    cluster.desk.prefix = (*cluster.desk.prefix, "setsid", "--ctty")
    script = "trap 'echo ignored' INT; echo up; while :; do sleep 1; done"
    run = cluster.start(
        "--shutdown-timeout=600", "--no-python", "sh", "-c", script, stdin=terminal, start_new_session=False
    )
    run.wait_for("up", 3)
    os.write(keyboard, b"\x03")
    run.wait_for("ignored", 3)
    os.write(keyboard, b"\x03")
    assert (run.code, run.cause["summary"]) == (130, "the job was interrupted by Ctrl-C")
    cluster.wait_until_empty()
    os.close(keyboard)
    os.close(terminal)


def test_a_shared_ssh_connection_keeps_no_rank_alive(cluster):
    cluster.configure_ssh("ControlMaster auto\nControlPath mux-%n\nControlPersist 20")
    assert cluster.start("--no-python", "true").code == 0
    cluster.start_saving_job().process.kill()
    wait_until(lambda: all("[mux]" in line for line in cluster.running().values()), "the job to end")
    assert cluster.saved() == ["SIGTERM"] * 3


def test_a_daemon_outlives_a_successful_job_and_holds_nothing_up(cluster, box):
    daemon = "until [ -e stop ]; do sleep 0.1; done; echo late && touch outlived$RANK"
    assert cluster.start("--no-python", "sh", "-c", f"({daemon}) &").code == 0
    box.write("stop", "")
    cluster.wait_until_empty()
    assert len(list(box.folder.glob("outlived?"))) == 3


def test_a_suspended_front_keeps_its_job(cluster, box):
    box.write("job.py", "import time; print('up'); time.sleep(6); open('outlasted', 'w')")
    run = cluster.start(*QUICK_SILENCE, "job.py")
    run.wait_for("up", 3)
    os.killpg(run.pid, signal.SIGSTOP)
    wait_until((box.folder / "outlasted").exists, "the ranks to outlast the limit")
    os.killpg(run.pid, signal.SIGCONT)
    assert (run.code, run.stderr) == (0, "")


def test_lines_stay_whole_and_none_is_lost_to_a_slow_reader(cluster, box):
    box.write("job.py", "import os\nfor i in range(500): os.write(1, os.environ['RANK'].encode() * 3000 + b'\\n')")
    run = cluster.start("job.py", stdout=subprocess.PIPE)
    first = run.process.stdout.readline()
    box.wait_until_idle()
    assert sorted([first, *run.process.stdout]) == [
        rank * 3000 + b"\n" for rank in (b"0", b"1", b"2") for _ in range(500)
    ]
    assert run.code == 0


def test_a_reader_that_has_stalled_holds_up_no_stop(cluster, box):
    run = cluster.start("--shutdown-timeout=600", "--no-python", "yes", stdout=subprocess.PIPE)
    run.process.stdout.readline()
    box.wait_until_idle()
    run.process.terminate()
    assert (run.code, len(run.report["ranks"])) == (143, 3)
    cluster.wait_until_empty()


def test_the_job_ends_when_its_reader_goes_away(cluster):
    run = cluster.start("--no-python", "yes", stdout=subprocess.PIPE)
    run.process.stdout.readline()
    run.process.stdout.close()
    assert run.code == 128 + signal.SIGPIPE
    cluster.wait_until_empty()


@pytest.mark.parametrize(
    ("settings", "summary"),
    [
        ("Host n2\nPort 23", "n2 is unreachable by ssh"),
        ("Host n2\nPubkeyAuthentication no", "n2 asks for a password"),
        ("Host n2\nUserKnownHostsFile /dev/null", "ssh does not know the host key of n2, and would ask about it"),
    ],
)
def test_a_failed_login_is_named_and_nothing_starts(cluster, settings, summary):
    cluster.configure_ssh(settings)
    run = cluster.start("--no-python", "echo", "started")
    assert (run.code, run.stdout, run.cause["id"], run.cause["summary"]) == (1, "", "ssh-failed", summary)
    cluster.wait_until_empty()


def test_a_host_with_no_room_for_the_copy_is_named(cluster):
    cluster.sh(cluster.n2, "mount -t tmpfs -o size=64k none n2.home")
    run = cluster.start("--no-python", "true")
    assert (run.code, run.cause["id"], run.cause["host"]) == (1, "host-not-ready", "n2")
    assert "No space left" in run.said


def test_every_bad_host_is_named_at_once(cluster, box):
    (box.folder / "work").mkdir()
    cluster.sh(cluster.n2, "mount -t tmpfs none work")
    box.write("work/deep/hostfile", "n2\nabsent\nn1\n")
    cluster.desk.prefix = (*cluster.desk.prefix, "env", "-C", "work/deep")
    run = cluster.start("--no-python", "true")
    assert run.code == 1
    assert "absent is unreachable: its name does not resolve" in run.stderr
    assert f"n2 cannot enter the working folder {box.folder}/work/deep: No such file" in run.stderr


def test_what_one_host_refuses_ends_the_job(cluster, box):
    box.write("code/job.py", "print('started')")
    cluster.sh(cluster.n2, "mount -t tmpfs none code")
    run = cluster.start("code/job.py")
    assert (run.code, run.stdout, run.cause["id"], run.cause["host"]) == (1, "", "script-not-found", "n2")
    assert "found on n2" in run.stderr
    cluster.wait_until_empty()


def test_a_signal_ends_the_wait_for_a_silent_host(cluster):
    cluster.n2.cut_off()
    run = cluster.start("--no-python", "true")
    wait_until(
        lambda: any("--as-host-agent" in line and "ssh" not in line for line in cluster.running().values()), "n1"
    )
    run.process.send_signal(signal.SIGINT)
    assert run.code == 130
    cluster.wait_until_empty()


def test_this_machine_needs_no_ssh_and_flags_beat_the_file(box):
    box.write("hostfile", "\ufefflocalhost slots=4\r\nunused slots=4\r\n")
    run = box.run("--hostfile=hostfile", "--nnodes=1", "--nproc=2", "--no-python", "printenv", "WORLD_SIZE")
    assert (run.code, run.stdout, run.stderr) == (0, "2\n2\n", "")


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("localhost slots=two", [], "line 1: 'slots=two' needs a whole number"),
        ("localhost", ["--nnodes=2"], "give a number from 1 to 1"),
        ("localhost", ["--node-rank=0"], "--hostfile places the nodes"),
        ("localhost", ["--tee=9"], "--tee '9'"),
        ("localhost", ["--hostfile=absent"], "No such file"),
        ("localhost", ["--hostfile=."], "Is a directory"),
        ("localhost", ["--hostfile=/dev/zero"], "larger than 1 MiB"),
    ],
)
def test_bad_input_is_refused_before_any_login(box, text, flags, words):
    box.write("hostfile", text)
    run = box.run("--hostfile=hostfile", *flags, "--no-python", "true")
    assert (run.code, run.cause["id"]) == (1, "bad-usage")
    assert words in run.stderr
