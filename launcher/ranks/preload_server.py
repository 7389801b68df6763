"""Imports modules once and forks ranks from them. ddprun runs it with the job's own Python.

Usage: MODULES OWN_TO_A_RANK [-m] TARGET [ARGUMENT...]. The first two are lists with commas.

Descriptor 3 leads to the launcher, which sends "c" with a rank's channel, "f" to fork one rank for
each channel, and "a" to import again. A forked rank waits on its channel for its streams, arguments
and environment. The answers are lines:

    ready                 for every attempt
    ready once            for one attempt, as the imports read files that the job may change; send "a"
    say TEXT
    trace TEXT
    cold REASON
    forked PID...

The process that the launcher starts only holds the session. The work moves on to a fork at each import.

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

    from preload_auto import AutoImports
    from preload_imports import Imports
    from preload_process import fork_quietly
    from preload_script import READ_AFTER_IMPORT, Prelude, own_sources

LAUNCHER_FD = 3
NEVER_VENDORED = ("torch", "numpy", "sympy")
RARE_COLLECTIONS = 5_000_003  # objects between two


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


def tell(launcher: Any, answer: str) -> None:
    launcher.sendall(f"{' '.join(answer.split())[:1000]}\n".encode(errors="replace"))


def give_up(launcher: Any, reason: str) -> None:
    tell(launcher, f"cold {reason}")
    launcher.recv(1)  # to be killed
    os._exit(0)


def add_named(imports: Imports, name: str, prelude: Prelude) -> str | None:
    """Returns why the module must be left to the ranks, if it must."""
    for variable in prelude.variables:
        if not variable.startswith(READ_AFTER_IMPORT):
            return f"the script sets {variable or 'variables'} before importing it; set that outside the script"
    if prelude.moves_search_path and name.partition(".")[0] not in NEVER_VENDORED:
        return "the script changes sys.path or its folder before importing it"
    may_seed = prelude.imports_module and not prelude.seeds and not imports.has_seeded
    is_own = bool(own_sources(name, sys.path))
    refusal = imports.add(name, lambda: __import__(name), prelude.variables, may_seed, is_own)
    if refusal is not None and not is_own and not refusal.is_missing:
        imports.add_dependencies(refusal, prelude.variables)
    return None if refusal is None else refusal.reason


def import_all(imports: Imports, launcher: Any, modules: list[str], is_module: bool, target: str) -> None:
    import gc

    def leave_out(name: str, reason: str) -> None:
        tell(launcher, f"say leaving out {name}: {reason}")

    # Imports make little garbage, and looking for it takes a tenth of their time.
    usual = gc.get_threshold()
    gc.set_threshold(RARE_COLLECTIONS)
    for name in modules:
        if name == "auto":
            place = AutoImports(imports, leave_out).follow(is_module, target)
            tell(launcher, f"trace followed the script up to {place}, and has {len(sys.modules)} modules")
            continue
        reason = add_named(imports, name, Prelude(name, is_module, target))
        if reason is not None:
            leave_out(name, reason)
    if imports.count == 0 and "auto" not in modules:
        give_up(launcher, "no module is left")
    if gc.get_threshold()[0] == RARE_COLLECTIONS:
        gc.set_threshold(usual[0])
    gc.freeze()  # or each rank's first collection copies every page


def hold_session() -> None:
    """Returns in a fork. The launcher knows all the others by this process, which lasts until it is killed."""
    import signal

    worker = os.fork()
    if worker != 0:
        os.close(LAUNCHER_FD)
        os.waitpid(worker, 0)
        while True:
            signal.pause()


def fork_ranks(launcher: Any, channels: list[int]) -> int | None:
    """Returns its channel in each rank, and None here."""
    read_end, write_end = os.pipe()
    # Each fork copies the page tables of all that was imported, so several processes share the work.
    count = min(len(os.sched_getaffinity(0)), round(len(channels) ** 0.5))
    middles = []
    for first in range(count):
        middles.append(fork_quietly())
        if middles[-1] != 0:
            continue
        # The ranks outlive this process, so the launcher adopts them and supervises them itself.
        # While they wait they stay in the session, which it spares, but not in the group, which it may kill.
        os.setpgid(0, 0)
        for channel in channels[first::count]:
            pid = fork_quietly()
            if pid == 0:
                launcher.close()
                for fd in {read_end, write_end, *channels} - {channel}:
                    os.close(fd)
                return channel
            os.write(write_end, b"%d %d " % (channel, pid))
        os._exit(0)
    for fd in (write_end, *channels):
        os.close(fd)
    for middle in middles:
        os.waitpid(middle, 0)
    numbers = os.read(read_end, 1 << 16).split()
    os.close(read_end)
    pids = {int(numbers[at]): numbers[at + 1] for at in range(0, len(numbers), 2)}
    launcher.sendall(b" ".join([b"forked", *(pids.get(channel, b"") for channel in channels)]) + b"\n")
    return None


def become_rank(channel: Any) -> list[str]:
    """Takes on a rank's streams, environment and CPUs, and returns its command."""
    order, streams = receive(channel)
    if not order:
        os._exit(0)
    os.setsid()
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


def path_of_script(target: str) -> str:
    return os.path.join(os.getcwd(), target) if sys.version_info >= (3, 9) else target  # noqa: UP036


def run_script(command: list[str], is_module: bool, preloaded_for: str) -> None:
    if command[2] != preloaded_for and not is_module:  # the path holds ${local_rank}
        set_search_path(is_module, command[2])
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = command
    if is_module:
        import runpy

        runpy._run_module_as_main(command[3])  # type: ignore[attr-defined]
        return
    path = path_of_script(command[2])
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
    import signal
    import warnings  # noqa: F401

    # Slurm sends its warning signal to every process of the job.
    warnings_of_slurm = (signal.SIGUSR1, signal.SIGUSR2)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, warnings_of_slurm)
    hold_session()
    imports = Imports(own_to_a_rank)
    sys.path[:0] = first_entry
    set_search_path(is_module, target)

    os.set_inheritable(LAUNCHER_FD, False)
    launcher = _socket.socket(fileno=LAUNCHER_FD)
    launcher.setblocking(True)
    obstacle = obstacle_to_all(is_module, target, set(sys.modules) - at_start)
    if obstacle is not None:
        give_up(launcher, obstacle)
    if not is_module:  # by which libraries tell a script from a prompt
        sys.modules["__main__"].__file__ = path_of_script(target)
    import_all(imports, launcher, modules, is_module, target)
    tell(launcher, "ready once" if imports.serve_once else "ready")

    channels: list[int] = []
    own_channel = None
    while own_channel is None:
        request, descriptors = receive(launcher)
        if not request:
            os._exit(0)
        channels += descriptors
        if request == b"a":
            imports.start_over()
        if request == b"f":
            own_channel, channels = fork_ranks(launcher, channels), []

    channel = _socket.socket(fileno=own_channel)
    channel.setblocking(True)
    imports.renew()
    command = become_rank(channel)
    imports.watch.set_arguments(["-m", *command[4:]] if is_module else command[2:])
    while signal.sigtimedwait(warnings_of_slurm, 0):
        pass  # it was meant for an earlier attempt
    signal.pthread_sigmask(signal.SIG_UNBLOCK, set(warnings_of_slurm) - mask)
    try:
        run_script(command, is_module, target)
    except SystemExit:
        raise
    except BaseException:
        hide_our_frames()
        raise


main()
