"""What imports have left in this process that a fork would share between ranks, or lose.

Part of preload_server.py, which says how it runs. A `difference` completes the sentence "Importing it ...".
"""

from __future__ import annotations

import os
import stat
import sys

FORK_SAFE_THREADS = ("jemalloc_bg_thd",)


def uses_gpu() -> bool:
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        return True
    opened = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    if opened & {"/dev/nvidia-uvm", "/dev/kfd"}:
        return True
    with open("/proc/self/maps", "rb") as file:
        mappings = file.read()
    # Looking up a driver function would start HAMi's library.
    if b"/libcuda.so" not in mappings or b"/libvgpu.so" in mappings:
        return False
    import ctypes

    try:
        status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    except (OSError, AttributeError):
        return False
    return bool(status == 0)


def other_threads() -> list[str]:
    names = []
    for task in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{task}/comm", errors="replace") as file:
                name = file.read().strip()
        except OSError:
            continue
        if int(task) != os.getpid() and name not in FORK_SAFE_THREADS:
            names.append(name)
    return names


def fork_quietly() -> int:
    """Python warns of any thread at a fork; we have looked at them ourselves."""
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def threads_left_running() -> list[str]:
    threading = sys.modules.get("threading")
    if threading is not None and threading.active_count() > 1:
        return [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]
    if not other_threads():
        return []
    # A pool that is made for forking, such as OpenBLAS's, ends its threads when we fork.
    trial = fork_quietly()
    if trial == 0:
        os._exit(0)
    os.waitpid(trial, 0)
    return other_threads()


def open_files() -> dict[int, tuple[int, int]]:
    """The device and inode behind each descriptor."""
    found = {}
    for name in os.listdir("/proc/self/fd"):
        try:
            status = os.fstat(int(name))
        except OSError:
            continue  # the listing's own
        found[int(name)] = (status.st_dev, status.st_ino)
    return found


def shared_memory() -> set[str]:
    with open("/proc/self/maps", errors="replace") as file:
        return {line for line in file if line.split()[1] == "rw-s" and " /dev/nvidia" not in line}


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def open_again(fd: int) -> int:
    """The same file at the same position, but with a position of its own."""
    with open(f"/proc/self/fdinfo/{fd}") as file:
        facts = dict(line.partition(":")[::2] for line in file)
    flags = int(facts["flags"], 8)
    if "lock" in facts:
        raise OSError("holds a lock on")
    if flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND:
        raise OSError("writes to")
    copy = os.open(f"/proc/self/fd/{fd}", flags & ~os.O_NOFOLLOW)
    if int(facts["pos"]):
        os.lseek(copy, int(facts["pos"]), os.SEEK_SET)
    return copy


class ProcessState:
    """Made before the imports."""

    def __init__(self) -> None:
        self.own_descriptors: set[int] = set()
        self._files = open_files()
        self._memory = shared_memory()
        self._folder = os.getcwd()
        self._files_to_open_again: list[int] = []

    def difference(self) -> str | None:
        import signal

        if uses_gpu():
            return "initialised CUDA, which a forked process cannot use"
        if has_children():
            return "left a child process, which would be no rank's child"
        threads = threads_left_running()
        if threads:
            return f"left threads running ({', '.join(sorted(set(threads)))}), which makes forking unsafe"
        if shared_memory() - self._memory:
            return "made shared memory or a lock, which every rank would share"
        if any(signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)):
            return "set a timer, which a fork loses"
        if os.getcwd() != self._folder:
            return "changed the working folder"
        return self._difference_in_files()

    def _difference_in_files(self) -> str | None:
        self._files_to_open_again = []
        for fd, identity in open_files().items():
            if self._files.get(fd) == identity or fd in self.own_descriptors:
                continue
            if fd in self._files:
                return f"replaced descriptor {fd}"
            mode, name = os.fstat(fd).st_mode, os.readlink(f"/proc/self/fd/{fd}")
            if stat.S_ISCHR(mode) and not os.isatty(fd):
                continue  # such as /dev/null and /dev/urandom, which have no position
            if not name.startswith("/") or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                return f"left {name} open, which every rank would share"
            try:
                os.close(open_again(fd))
            except OSError as error:
                return f"{'cannot open again' if error.errno else error} {name}, which every rank would share"
            self._files_to_open_again.append(fd)
        return None

    def renew(self) -> None:
        """Called in a fork."""
        for fd in self._files_to_open_again:
            copy = open_again(fd)
            os.dup2(copy, fd, os.get_inheritable(fd))
            os.close(copy)
