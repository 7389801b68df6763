"""The capture library sends a Python process's stacks on request, and the process goes on undisturbed."""

import ctypes
import os
import signal
import socket
import struct
import sys
import uuid

import pytest
from support import BUILD, PATIENCE, torch_python

STACK_REQUEST = 0x64647072  # as in supervisor/capture/record.h

JOB = """
    import ctypes, os, signal, sys, threading, time
    for number in (signal.SIGURG, signal.SIGCHLD):
        assert signal.signal(number, lambda number, _: print("signal", number)) == signal.SIG_DFL
    def in_thread():
        time.sleep(600)
    threading.Thread(target=in_thread, daemon=True).start()
    def hold_the_gil():
        ctypes.PyDLL(None).system(b"echo ready; until [ -e go ]; do sleep 0.01; done")
    hold_the_gil()
    print("saved")
    if sys.argv[1:]:
        ctypes.string_at(0)
"""


class Listener:
    """Takes the launcher's place."""

    def __init__(self, channel):
        name = uuid.uuid4().hex
        self._channel = channel
        channel.bind(f"\0{name}")
        channel.settimeout(PATIENCE)
        self.env = {"LD_PRELOAD": BUILD / "libcapture.so", "DDPRUN_CRASH_SOCKET": name, "PYTHONFAULTHANDLER": "ddprun"}

    def stacks_of(self, pid):
        assert ctypes.CDLL(None).sigqueue(pid, signal.SIGURG, ctypes.c_long(STACK_REQUEST)) == 0
        answer = self._channel.recv(1 << 20)
        assert struct.unpack_from("i", answer) == (pid,)
        return answer[4:].rstrip(b"\0").decode()


@pytest.fixture
def listener():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        yield Listener(channel)


@pytest.mark.parametrize("version", [None, "1.11", "2.14.1"])
def test_stacks_are_sent_while_c_holds_the_gil(box, listener, version):
    box.write("job.py", JOB)
    run = box.start("-u", "job.py", program=torch_python(version) if version else sys.executable, env=listener.env)
    run.wait_for("ready")
    for _ in range(3):
        stacks = listener.stacks_of(run.pid)
        assert "in hold_the_gil" in stacks and "in in_thread" in stacks
    box.write("go", "")
    assert (run.code, run.stdout, run.stderr) == (0, f"ready\nsignal {signal.SIGCHLD:d}\nsaved\n", "")


def test_program_still_gets_its_own_signal_and_its_traceback_at_a_crash(box, listener):
    box.write("job.py", JOB)
    run = box.start("-u", "job.py", "crash", program=sys.executable, env=listener.env)
    run.wait_for("ready")
    listener.stacks_of(run.pid)
    os.kill(run.pid, signal.SIGURG)
    box.write("go", "")
    assert run.code == -signal.SIGSEGV and f"signal {signal.SIGURG:d}" in run.stdout and "string_at" in run.stderr


def test_program_sees_no_child_and_no_signal(box, listener):
    box.write(
        "job.py",
        """
        import os, signal, time
        signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
        print("ready", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
        print(open(f"/proc/self/task/{os.getpid()}/children").read(), end="")
        """,
    )
    run = box.start("job.py", program=sys.executable, env=listener.env)
    run.wait_for("ready")
    assert "job.py" in listener.stacks_of(run.pid)
    box.write("go", "")
    assert (run.code, run.stdout) == (0, "ready\n")
