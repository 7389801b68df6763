"""Watches imports for anything that each cold rank would have had its own of, and gives forked ranks theirs.

Part of preload_server.py, which says how it runs. A `difference` completes the sentence "Importing it ...".
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    from preload_script import is_jobs_own, is_standard

# What these draw at import goes into no result. They are not profiled, which would slow the usual case.
KNOWN_PACKAGES = ("torch", "numpy", "sympy", "transformers", "accelerate", "huggingface_hub")
DRAWS = "draws random numbers, which every rank would share"

# Functions of C, by module or class. Installed packages use them for caches and timings, so they count only in the
# job's own code.
CLOCKS = ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "strftime", "localtime")
OWN_CALLS = {
    **{("time", name): "reads the clock" for name in (*CLOCKS, "gmtime", "ctime", "asctime")},
    **{(kind, name): "reads the clock" for kind in ("datetime", "date") for name in ("now", "utcnow", "today")},
    **{("posix", name): "reads its process id" for name in ("getpid", "getppid", "getpgrp", "getsid")},
}
STARTS_PROGRAM = ("fork", "fork_exec", "posix_spawn", "posix_spawnp", "system")
CHANGES_FILES = ("mkdir", "rename", "replace", "remove", "unlink", "rmdir", "symlink", "link")
LOOKS_AT_FILES = ("stat", "lstat", "access", "listdir", "scandir", "readlink")


class GlobalGenerator:
    """The generator behind a library's module-level functions. Subclasses say how to reach it."""

    def __init__(self) -> None:
        self.is_seeded = False
        self._seed, self._state = self.seed(), self.state()

    def was_drawn_from(self) -> bool:
        """Since the last call, and with no seed chosen."""
        self.is_seeded = self.is_seeded or self.seed() != self._seed
        before, self._state = self._state, self.state()
        return not self.is_seeded and self._state != before

    def seed(self) -> object:
        raise NotImplementedError

    def state(self) -> object:
        raise NotImplementedError

    def renew(self) -> None:
        raise NotImplementedError


class TorchGenerator(GlobalGenerator):
    def seed(self) -> object:
        return sys.modules["torch"].default_generator.initial_seed()

    def state(self) -> object:
        return sys.modules["torch"].default_generator.get_state().tolist()

    def renew(self) -> None:
        sys.modules["torch"].default_generator.seed()


class NumpyGenerator(GlobalGenerator):
    def seed(self) -> object:
        return sys.modules["numpy.random"].mtrand._rand._bit_generator._seed_seq  # None once it is given a seed

    def state(self) -> object:
        _, key, *position = sys.modules["numpy.random"].get_state()
        return key.tobytes(), position

    def renew(self) -> None:
        sys.modules["numpy.random"].seed()


def cause_of(frame: FrameType | None) -> str | None:
    """The file whose import led to this call, or None for the business of the standard library."""
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith("<frozen importlib") or frame.f_globals.get("__name__") == "tempfile":
            return None
        if frame.f_code.co_name == "<module>" and not path.startswith("<"):
            return None if is_standard(path) else path
        frame = frame.f_back
    return None


def modules_loading(frame: FrameType | None) -> list[str]:
    """Those whose top level is running, innermost first."""
    names = []
    while frame is not None:
        if frame.f_code.co_name == "<module>" and not frame.f_code.co_filename.startswith("<"):
            names.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return names


class ImportWatch:
    def __init__(self, own_to_a_rank: list[str]) -> None:
        """`own_to_a_rank` names variables, and "argv" and "cpus" where those differ between ranks."""
        import random

        self.difference: str | None = None
        self.on_difference: Callable[[str], None] | None = None
        self.culprits: list[str] = []  # the packages that were loading when it came
        self.events: list[tuple[str, str | None]] = []  # a module that was looked for, or one and a variable it set
        self.reads_files = False  # a restart must then import afresh
        self.temporary_paths: list[str] = []
        self._own_to_a_rank = own_to_a_rank
        self._set_by_script: list[str] = []
        self._random: Any = random
        self._unseeded = {id(self._random._inst): self._random._inst}
        self._global_state = random.getstate()
        self._generators: dict[str, GlobalGenerator] = {}
        self._seeded = False
        self._opened = 0
        self._written: set[object] = set()
        self._is_profiling = False
        sys.argv = self._arguments = self._watched_arguments() if "argv" in own_to_a_rank else sys.argv
        self._numpy_seed: Any = None

    def run_import(self, load: Callable[[], object], set_by_script: list[str]) -> bool:
        """Returns whether it seeded a global generator."""
        self._set_by_script, self._seeded, self.events = set_by_script, False, []
        plain: Any = type(os.environ)
        os.environ.__class__ = os.environb.__class__ = self._watched_environment(plain)
        sys.meta_path.insert(0, self)
        self._profile(True)
        try:
            load()
        finally:
            self._profile(False)
            sys.meta_path.remove(self)
            os.environ.__class__ = os.environb.__class__ = plain
        self._check_generators()
        self._global_state = self._random.getstate()
        self.reads_files |= self._opened > len(self._written)
        if any(map(os.path.exists, self.temporary_paths)):
            self._note("makes a temporary file or folder, which every rank would share")
        return self._seeded

    def undo_fork(self) -> None:
        self._random.setstate(self._global_state)  # the module seeds itself afresh at a fork

    def set_arguments(self, arguments: list[str]) -> None:
        if "argv" not in self._own_to_a_rank:
            return  # they are the ones that the imports saw, and may have edited
        self._arguments[:] = arguments  # a module may have kept the list
        if type(sys.argv) is not list:
            sys.argv = arguments

    def renew(self) -> None:
        """Called in a forked rank."""
        if self._numpy_seed is not None:
            vars(sys.modules["numpy.random"])["seed"] = self._numpy_seed
        self.undo_fork()
        for unseeded in self._unseeded.values():
            unseeded.seed()
        for generator in self._generators.values():
            if not generator.is_seeded:
                generator.renew()
        processes = sys.modules.get("multiprocessing.process")
        if processes is not None:
            processes.current_process().authkey = os.urandom(32)

    def _note(self, difference: str, path: str | None = None) -> None:
        if self.difference is None:
            self.difference = difference if path is None else f"{difference} (in {path})"
            self.culprits = [name.partition(".")[0] for name in modules_loading(sys._getframe())]
            if self.on_difference is not None:
                self._profile(False)
                self.on_difference(self.difference)

    def _check_generators(self) -> None:
        for generator in self._generators.values():
            was_seeded = generator.is_seeded
            if generator.was_drawn_from():
                self._note(DRAWS)
            self._seeded |= generator.is_seeded and not was_seeded

    def _watched_environment(self, plain: Any) -> Any:
        watch = self

        def touch(key: Any, verb: str) -> None:
            name = os.fsdecode(key)
            if name in watch._own_to_a_rank:
                watch._note(f"{verb} {name}, which only a rank has")
            elif name in watch._set_by_script:
                watch._note(f"{verb} {name}, which the script sets first")

        class Watched(plain):  # type: ignore[misc]
            def __getitem__(self, key: Any) -> Any:
                touch(key, "reads")
                return super().__getitem__(key)

            def __setitem__(self, key: Any, value: Any) -> None:
                touch(key, "sets")
                watch.events.append(([*modules_loading(sys._getframe()), ""][0], os.fsdecode(key)))
                super().__setitem__(key, value)

            def __iter__(self) -> Any:
                path = cause_of(sys._getframe())
                if path is not None and is_jobs_own(path):
                    watch._note("reads the whole environment, which lacks a rank's variables", path)
                return super().__iter__()

        return Watched

    def _watched_arguments(self) -> list[str]:
        watch = self

        def touch() -> None:
            if watch._is_profiling:
                watch._note("reads the arguments, which differ between ranks")

        class Watched(list):  # type: ignore[type-arg]
            def __getitem__(self, index: Any) -> Any:
                if index != 0:
                    touch()
                return super().__getitem__(index)

            def __iter__(self) -> Iterator[str]:
                touch()
                return super().__iter__()

            def __contains__(self, word: object) -> bool:
                touch()
                return super().__contains__(word)

        return Watched(sys.argv)

    def _profile(self, on: bool) -> None:
        self._is_profiling = on
        sys.setprofile(self._on_event if on else None)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """As the first of sys.meta_path, stops the profiling while a known package loads."""
        self.events.append((name, None))
        if not self._is_profiling or name.partition(".")[0] not in KNOWN_PACKAGES:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        load = spec.loader.exec_module

        def load_unwatched(module: Any) -> None:
            spec.loader.exec_module = load
            if not self._is_profiling:
                return load(module)  # type: ignore[no-any-return]
            self._profile(False)
            self._check_generators()
            try:
                load(module)
                self._find_generators()
            finally:
                self._profile(True)

        spec.loader.exec_module = load_unwatched
        return spec

    def _find_generators(self) -> None:
        for generator in self._generators.values():
            generator.was_drawn_from()  # by a known package
        if "torch" not in self._generators and hasattr(sys.modules.get("torch"), "default_generator"):
            self._generators["torch"] = TorchGenerator()
        numpy_random: Any = sys.modules.get("numpy.random")
        if "numpy" not in self._generators and hasattr(numpy_random, "mtrand"):
            self._generators["numpy"] = NumpyGenerator()
            plain_seed = self._numpy_seed = numpy_random.seed

            def seed(seed: Any = None) -> None:
                """A profiler sees no call of Cython's, and the seed would wipe out the traces of a draw."""
                if self._is_profiling:
                    self._check_generators()
                    self._seeded = True
                plain_seed(seed)

            numpy_random.seed = seed

    def _on_event(self, frame: FrameType, event: str, subject: Any) -> None:
        if event == "c_call":
            if subject.__name__ in WATCHED_NAMES:
                self._on_call(frame, getattr(subject, "__self__", None), subject.__name__)
        elif event == "return" and frame.f_code.co_name in ("mkdtemp", "_mkstemp_inner") and subject is not None:
            if frame.f_globals.get("__name__") == "tempfile":
                self.temporary_paths.append(subject[1] if isinstance(subject, tuple) else subject)

    def _on_call(self, frame: FrameType, owner: Any, name: str) -> None:
        if isinstance(owner, self._random.Random):
            return self._on_random(frame, owner, name)
        path = cause_of(frame)
        if path is None:
            return None
        kind = owner.__name__ if isinstance(owner, (type, type(os))) else type(owner).__name__
        if (kind, name) in (("posix", "urandom"), ("posix", "getrandom"), ("Generator", "seed")):
            self._note(DRAWS, path)
        elif (kind, name) == ("Generator", "manual_seed"):
            self._check_generators()
            self._seeded |= owner is getattr(sys.modules.get("torch"), "default_generator", None)
        elif name == "sched_getaffinity" and "cpus" in self._own_to_a_rank:
            self._note("reads its CPUs, which differ between ranks", path)
        elif is_jobs_own(path):
            self._on_own_call(frame, owner, kind, name)
        return None

    def _on_own_call(self, frame: FrameType, owner: Any, kind: str, name: str) -> None:
        caller = frame.f_code.co_filename
        if (kind, name) in OWN_CALLS and is_jobs_own(caller):
            self._note(OWN_CALLS[kind, name], caller)
        elif name in STARTS_PROGRAM and kind in ("posix", "_posixsubprocess"):
            self._note("runs a program, which would lack a rank's variables", cause_of(frame))
        elif name in CHANGES_FILES and kind == "posix":
            # Said before the call, so that an import which is dropped leaves nothing for the real one to trip over.
            self._note("makes, moves or removes files, which a rank may expect to do first", cause_of(frame))
        elif name in LOOKS_AT_FILES and kind == "posix":
            # Making a path absolute, as of __file__, learns nothing that a restart could change.
            self.reads_files |= frame.f_code.co_name not in ("realpath", "_joinrealpath", "_realpath")
        elif name == "open" and kind in ("io", "_io", "posix"):
            self._opened += 1
        elif name == "write" and kind in ("TextIOWrapper", "BufferedWriter"):
            file = getattr(owner, "name", None)
            if isinstance(file, str) and not file.startswith("<") and not owner.readable():
                self._written.add(file)

    def _on_random(self, frame: FrameType, generator: Any, name: str) -> None:
        """Those that nobody seeded or drew from can be seeded afresh in each rank."""
        if name == "seed" and frame.f_locals.get("a") is None:
            self._unseeded[id(generator)] = generator
        elif name in ("seed", "setstate"):
            self._unseeded.pop(id(generator), None)
            self._seeded |= generator is self._random._inst
        elif id(generator) in self._unseeded and cause_of(frame) is not None:
            self._note(DRAWS, cause_of(frame))


WATCHED_NAMES = {
    *(name for _, name in OWN_CALLS),
    *STARTS_PROGRAM,
    *CHANGES_FILES,
    *LOOKS_AT_FILES,
    *("urandom", "getrandom", "seed", "manual_seed", "setstate", "random", "getrandbits"),
    *("sched_getaffinity", "open", "write"),
}
