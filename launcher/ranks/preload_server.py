"""Imports modules once and forks ranks from them. ddprun runs it with the job's own Python.

Usage: MODULES OWN_TO_A_RANK [-m] TARGET [ARGUMENT...]. The first two are lists with commas.

Descriptor 3 leads to the launcher, which sends "c" with a rank's channel and "f" to fork one rank
for each channel. A forked rank waits on its channel for its streams, arguments and environment.
The answers are lines:

    ready                 for every attempt
    ready once            for one attempt, as the imports read files that the job may change
    omit MODULE REASON    a forked rank would differ from a cold one; start again without the module
    cold REASON
    forked PID...

The launcher runs the other preload_*.py first, in this module's namespace, so none is imported.
All run on Python 3.7 and up, and import as little as they can, since the script sees it all.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

    from preload_process import ProcessState, fork_quietly
    from preload_script import READ_AFTER_IMPORT, Prelude
    from preload_watch import KNOWN_PACKAGES, ImportWatch

LAUNCHER_FD = 3


def set_search_path(is_module: bool, target: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))


def receive(channel: Any) -> tuple[bytes, list[int]]:
    data, extras, _, _ = channel.recvmsg(1, 64)
    return data, [fd for _, _, packed in extras for fd in memoryview(packed).cast("i")]


def obstacle_to_all(is_module: bool, target: str, own_imports: set[str]) -> str | None:
    if not is_module and (not os.path.isfile(target) or target.endswith((".pyc", ".zip", ".pyz"))):
        return f"{target} is not a plain Python file"
    for name in sorted(own_imports):
        if name not in sys.builtin_module_names and os.path.exists(f"{sys.path[0]}/{name}.py"):
            return f"the job's {name}.py has the name of a standard module that preloading needs"
    return None


class Imports:
    def __init__(self, own_to_a_rank: list[str]) -> None:
        self.watch = ImportWatch(own_to_a_rank)
        self.process = ProcessState()
        self._has_seeded = False

    def add(self, name: str, prelude: Prelude) -> str | None:
        """Returns why the module must be left to the ranks, if it must. This process is then of no more use."""
        for variable in prelude.variables:
            if not variable.startswith(READ_AFTER_IMPORT):
                return f"the script sets {variable or 'variables'} before importing it; set that outside the script"
        if prelude.moves_search_path and name.partition(".")[0] not in KNOWN_PACKAGES:
            return "the script changes sys.path or its folder before importing it"
        try:
            seeds = self.watch.import_module(name, prelude.variables)
        except BaseException as error:
            return f"importing it {self.watch.difference or f'raised {type(error).__name__}: {error}'}"
        difference = self.watch.difference or self.process.difference()
        if difference is not None:
            return f"importing it {difference}"
        if seeds and (self._has_seeded or prelude.seeds or not prelude.imports_module):
            return "importing it seeds a generator, which would come at another point of the script"
        self._has_seeded |= seeds
        return None

    def remove_temporary_files(self) -> None:
        for path in filter(os.path.exists, self.watch.temporary_paths):
            if os.path.isdir(path):
                sys.modules["tempfile"]._shutil.rmtree(path, ignore_errors=True)
            else:
                os.unlink(path)


def give_up(launcher: Any, answer: str) -> None:
    launcher.sendall(f"{' '.join(answer.split())[:1000]}\n".encode(errors="replace"))
    launcher.recv(1)  # to be killed, with whatever the imports started
    os._exit(0)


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
    own_to_a_rank = sys.argv[2].split(",")
    is_module = sys.argv[3] == "-m"
    target = sys.argv[4 if is_module else 3]
    sys.argv[:] = ["-m", *sys.argv[5:]] if is_module else sys.argv[3:]
    # Before the script's folder is on the path, where a file of the user's could stand in for one.
    first_entry = [] if getattr(sys.flags, "safe_path", False) else [sys.path.pop(0)]
    at_start = set(sys.modules)
    import _socket
    import gc
    import signal
    import warnings  # noqa: F401

    imports = Imports(own_to_a_rank)
    sys.path[:0] = first_entry
    set_search_path(is_module, target)

    os.set_inheritable(LAUNCHER_FD, False)
    launcher = _socket.socket(fileno=LAUNCHER_FD)
    launcher.setblocking(True)
    obstacle = obstacle_to_all(is_module, target, set(sys.modules) - at_start)
    if obstacle is not None:
        give_up(launcher, f"cold {obstacle}")
    for name in modules:
        obstacle = imports.add(name, Prelude(name, is_module, target))
        if obstacle is not None:
            imports.remove_temporary_files()
            give_up(launcher, f"omit {name} {obstacle}")
    gc.freeze()  # or each rank's first collection copies every page
    # Slurm sends its warning signal to every process of the job.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGUSR2))
    launcher.sendall(b"ready once\n" if imports.watch.reads_files else b"ready\n")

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
    imports.watch.renew(["-m", *command[4:]] if is_module else command[2:])
    imports.process.renew()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        run_script(command, is_module, target)
    except SystemExit:
        raise
    except BaseException:
        hide_our_frames()
        raise


main()
