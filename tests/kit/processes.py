"""Starting processes, and finding and ending those that a test started and no others.

Ranks lead their own sessions and may outlive their parent, so a process group would not find them all. A test either
marks them with an entry in the environment, or has a process to itself that adopts them.
"""

import argparse
import ctypes
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .waiting import within

_PR_SET_CHILD_SUBREAPER = 36
_NOT_INHERITED = ("PET_", "DDPRUN_", "TORCH", "SLURM", "MASTER_", "PYTHON", "KUBERNETES_", "OMP_", "NO_COLOR")


def executable(text):
    """An argparse type. Links stay unresolved, as a virtual environment's python is one."""
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return Path(os.path.abspath(found))


def job_environment(python, folder):
    """Ours, less what would sway a launcher, with `python` first on PATH and `folder` for temporary files."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    path = f"{Path(python).parent}:{os.environ['PATH']}"
    return inherited | {
        "PATH": path,
        "TMPDIR": str(folder),
        "XDG_STATE_HOME": f"{folder}/state",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def after_shell(*commands):
    """A command prefix that runs shell commands, then becomes the rest of the line."""
    return ["sh", "-ec", "\n".join([*commands, 'exec "$@"']), "sh"]


def _reset_signals():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def start(command, **popen):
    """Starts it in a session of its own, without the signals that nohup or a background shell made us ignore."""
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, "preexec_fn": _reset_signals}
    return subprocess.Popen([str(word) for word in command], **(options | popen))


class Stat(NamedTuple):
    state: str
    parent: int
    terminal: int


def stat(pid):
    """None once the process is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return Stat(fields[0].decode(), int(fields[1]), int(fields[4]))
    except (OSError, IndexError):
        return None


def _all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def marked(entry):
    """The live processes whose environment holds `entry`, which is NAME=VALUE."""
    pids = []
    for pid in _all_pids():
        with suppress(OSError):
            if os.fsencode(entry) in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                pids.append(pid)
    return pids


def adopt_orphans():
    """Keeps whatever our children abandon among our descendants, even after setsid()."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _descendants():
    table = {pid: stat(pid) for pid in _all_pids()}
    found = {}
    generation = {os.getpid()}
    while generation:
        children = {pid: info for pid, info in table.items() if info and info.parent in generation}
        generation = children.keys() - found.keys()
        found.update(children)
    return found


def living_descendants():
    return [pid for pid, info in _descendants().items() if info.state not in "ZX"]


def _end_all(find):
    """Looks again after each round, as they may be forking."""

    def none_left():
        pids = find()
        for pid in pids:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        return not pids

    within(15, none_left)


def end_marked(entry):
    _end_all(lambda: marked(entry))


def end_descendants():
    _end_all(_descendants)
