"""Imports modules once and forks ranks from them. ddprun runs it with the job's own Python.

Descriptor 3 leads to the launcher, which sends "c" with a rank's channel and "f" to fork one rank
for each channel. The answers are the lines "ready", "cold REASON" and "forked PID...". A forked
rank waits on its channel for its streams, arguments and environment.

It runs on Python 3.7 and up, and imports as little as it can, since the script sees it all.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

LAUNCHER_FD = 3
PLACEMENT = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)


def set_search_path(is_module: bool, target: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))


def receive(channel: Any) -> tuple[bytes, list[int]]:
    data, extras, _, _ = channel.recvmsg(1, 64)
    return data, [fd for _, _, packed in extras for fd in memoryview(packed).cast("i")]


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


class RandomState:
    """Gives each rank fresh seeds, as a cold start would, unless an import chose them on purpose."""

    def __init__(self) -> None:
        import random

        self._random = random
        self._seed = random.seed
        self._chosen = False
        self._state = random.getstate()

        def seed(a: Any = None, version: int = 2) -> None:
            self._chosen = a is not None
            self._seed(a, version)

        random.seed = seed

    def imports_done(self) -> None:
        self._random.seed = self._seed
        self._state = self._random.getstate()

    def renew(self) -> None:
        if self._chosen:  # the module seeds itself afresh in every forked child
            self._random.setstate(self._state)
        numpy_random = sys.modules.get("numpy.random")
        # NumPy drops its entropy source when it is given a seed.
        if numpy_random is not None and numpy_random.mtrand._rand._bit_generator._seed_seq is not None:
            numpy_random.seed()
        torch = sys.modules.get("torch")
        # torch draws 53 bits for itself, and people choose small numbers.
        if torch is not None and torch.initial_seed() >= 1 << 32:
            torch.default_generator.seed()
        processes = sys.modules.get("multiprocessing.process")
        if processes is not None:
            processes.current_process().authkey = os.urandom(32)


def import_watching_placement(name: str) -> list[str]:
    """Returns which of a rank's own variables the import looked up, and so has got wrong."""
    looked_up = []
    plain: Any = type(os.environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, key: str) -> Any:
            if key in PLACEMENT:
                looked_up.append(key)
            return super().__getitem__(key)

    os.environ.__class__ = Watched
    try:
        __import__(name)
    finally:
        os.environ.__class__ = plain
    return looked_up


def preload(modules: list[str], is_module: bool, target: str, own_imports: set[str]) -> str | None:
    """Returns why ranks cannot be forked from this process, if they cannot."""
    if not is_module and (not os.path.isfile(target) or target.endswith((".pyc", ".zip", ".pyz"))):
        return f"{target} is not a plain Python file"
    for name in sorted(own_imports):
        if name not in sys.builtin_module_names and os.path.exists(f"{sys.path[0]}/{name}.py"):
            return f"the job's {name}.py has the name of a standard module that preloading needs"
    for name in modules:
        try:
            looked_up = import_watching_placement(name)
        except BaseException as error:
            return f"importing {name} raised {type(error).__name__}: {error}"
        if looked_up:
            return f"importing {name} reads {looked_up[0]}, which only a rank has"
    if uses_gpu():
        return "the import initialised CUDA, which a forked process cannot use"
    threads = threads_left_running()
    if threads:
        return f"the import left threads running ({', '.join(sorted(set(threads)))}), which makes forking unsafe"
    return None


def fork_ranks(launcher: Any, channels: list[int]) -> int | None:
    """Returns its channel in each rank, and None here."""
    read_end, write_end = os.pipe()
    middle = fork_quietly()
    if middle == 0:
        # The ranks outlive this process, so the launcher adopts them and supervises them itself.
        for channel in channels:
            pid = fork_quietly()
            if pid == 0:
                launcher.close()
                for fd in {read_end, write_end, *channels} - {channel}:
                    os.close(fd)
                return channel
            os.write(write_end, b" %d" % pid)
        os._exit(0)
    for fd in (write_end, *channels):
        os.close(fd)
    os.waitpid(middle, 0)
    launcher.sendall(b"forked" + os.read(read_end, 1 << 16) + b"\n")
    os.close(read_end)
    return None


def become_rank(channel: Any) -> list[str]:
    """Takes on a rank's streams, environment and CPUs, and returns its command."""
    os.setsid()
    order, streams = receive(channel)
    if not order:
        os._exit(0)
    order += b"".join(iter(lambda: channel.recv(1 << 16), b""))
    channel.close()
    for number, fd in enumerate(streams, start=1):
        os.dup2(fd, number)
        os.close(fd)
    command, cpus = [], []
    for field in order.split(b"\0")[:-1]:
        kind, value = field[:1], field[1:]
        if kind == b"a":
            command.append(os.fsdecode(value))
        elif kind == b"c":
            cpus.append(int(value))
        else:
            name, _, text = value.partition(b"=")
            os.environb[name] = text
    if cpus:
        os.sched_setaffinity(0, cpus)
    return command


def run_script(command: list[str], is_module: bool, preloaded_for: str) -> None:
    sys.argv[:] = ["-m", *command[4:]] if is_module else command[2:]
    if command[2] != preloaded_for and not is_module:  # the path holds ${local_rank}
        set_search_path(is_module, command[2])
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = command
    if is_module:
        import runpy

        runpy._run_module_as_main(command[3])  # type: ignore[attr-defined]
        return
    path = os.path.join(os.getcwd(), command[2]) if sys.version_info >= (3, 9) else command[2]  # noqa: UP036
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    main = sys.modules["__main__"].__dict__
    main.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main)


def hide_our_frames() -> None:
    """Python itself reports the exception and picks the exit status; only the traceback is trimmed."""
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        while trace is not None and trace.tb_frame.f_code.co_filename in ("<string>", "<ddprun preload>"):
            trace = trace.tb_next
        sys.excepthook = hook
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = report


def main() -> None:
    modules = [name for name in sys.argv[1].split(",") if name]
    is_module = sys.argv[2] == "-m"
    target = sys.argv[3 if is_module else 2]
    sys.argv[:] = ["-m", *sys.argv[4:]] if is_module else sys.argv[2:]
    # Before the script's folder is on the path, where a file of the user's could stand in for one.
    first_entry = [] if getattr(sys.flags, "safe_path", False) else [sys.path.pop(0)]
    at_start = set(sys.modules)
    import _socket
    import gc
    import signal

    seeds = RandomState()
    sys.path[:0] = first_entry
    set_search_path(is_module, target)

    os.set_inheritable(LAUNCHER_FD, False)
    launcher = _socket.socket(fileno=LAUNCHER_FD)
    launcher.setblocking(True)
    obstacle = preload(modules, is_module, target, set(sys.modules) - at_start)
    if obstacle is not None:
        launcher.sendall(f"cold {' '.join(obstacle.split())[:1000]}\n".encode(errors="replace"))
        os._exit(0)
    seeds.imports_done()
    gc.freeze()  # or each rank's first collection copies every page
    # Slurm sends its warning signal to every process of the job.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGUSR2))
    launcher.sendall(b"ready\n")

    channels: list[int] = []
    own_channel = None
    while own_channel is None:
        request, descriptors = receive(launcher)
        if not request:
            os._exit(0)
        channels += descriptors
        if request == b"f":
            own_channel, channels = fork_ranks(launcher, channels), []

    channel = _socket.socket(fileno=own_channel)
    channel.setblocking(True)
    command = become_rank(channel)
    seeds.renew()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        run_script(command, is_module, target)
    except SystemExit:
        raise
    except BaseException:
        hide_our_frames()
        raise


main()
