"""Makes each import in a fork, which goes on in this process's place if the import was safe, and is dropped if not.

Part of preload_server.py, which says how it runs.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from preload_process import ProcessState, fork_quietly
    from preload_script import READ_AFTER_IMPORT, is_installed
    from preload_watch import ImportWatch

MOST_FAILED_DEPENDENCIES = 3  # of one module; each may cost as much as the module did


class Refusal:
    """Why an import is left to the ranks, and what it did before it was dropped."""

    def __init__(self, reason: str, **facts: Any) -> None:
        self.reason = reason
        self.is_missing: bool = facts.get("is_missing", False)  # it raised ImportError
        # Whether later imports can come before it, if they do not touch `variables`.
        self.can_be_passed: bool = facts.get("can_be_passed", False)
        self.variables: list[str] = facts.get("variables", [])
        self.dependencies: list[str] = facts.get("dependencies", [])


class Imports:
    def __init__(self, own_to_a_rank: list[str]) -> None:
        self.watch = ImportWatch(own_to_a_rank)
        self.process = ProcessState()
        self.has_seeded = False
        self.count = 0
        self._keeper: tuple[int, int] | None = None  # see `start_over`: its pid, and a pipe to it

    @property
    def serve_once(self) -> bool:
        return self._keeper is not None

    def start_over(self) -> None:
        """Hands over to the process that was kept from before the first import that read the job's files."""
        if self._keeper is not None:
            os.write(self._keeper[1], b"!")
        os._exit(0)

    def renew(self) -> None:
        """Called in a forked rank."""
        if self._keeper is not None:
            os.close(self._keeper[1])
        self.watch.renew()
        self.process.renew()

    def add(
        self, name: str, load: Callable[[], object], variables: list[str], may_seed: bool, is_own: bool
    ) -> Refusal | None:
        """Runs `load`, which imports `name` or a part of it. The script has set `variables` by then."""
        import gc

        while True:
            gc.freeze()  # or the next collection copies every page
            read_end, write_end = os.pipe()
            pid = fork_quietly()
            self.watch.undo_fork()
            if pid == 0:
                os.close(read_end)
                self._try(name, load, variables, may_seed, is_own, write_end)
                return None
            os.close(write_end)
            with open(read_end, "rb") as answers:
                kind = answers.read(1)
                if kind == b"-" or not kind:
                    facts = marshal.load(answers) if kind else {"reason": "the process died while importing it"}
                    self._end_others(pid)
                    return Refusal(**facts)
                if kind == b"+" or not answers.read(1):
                    os._exit(0)
            self._end_others(pid)

    def add_dependencies(self, refusal: Refusal, variables: list[str]) -> None:
        """Imports the installed packages that a refused module had imported."""
        packages: dict[str, list[str]] = {}
        for name in refusal.dependencies:
            packages.setdefault(name.partition(".")[0], []).append(name)
        failures = 0
        for package, names in packages.items():
            if all(name in sys.modules for name in names):
                continue

            def load(names: list[str] = names) -> object:
                return [__import__(name) for name in names]

            failure = self.add(package, load, variables + refusal.variables, may_seed=False, is_own=False)
            if failure is not None:
                failures += 1
                refusal.variables += failure.variables
                refusal.can_be_passed &= failure.can_be_passed
                if failures == MOST_FAILED_DEPENDENCIES or not failure.can_be_passed:
                    return

    def _try(
        self, name: str, load: Callable[[], object], variables: list[str], may_seed: bool, is_own: bool, answer: int
    ) -> None:
        """In the fork. Returns only if the import was safe."""
        parent, search_path, finders = os.getppid(), list(sys.path), list(sys.meta_path)

        def refuse(reason: str, is_missing: bool = False, has_ended: bool = True) -> None:
            self.watch.on_difference = None
            self._remove_temporary_files()
            facts = {"reason": reason, "is_missing": is_missing}
            culprits = {name.partition(".")[0], *self.watch.culprits}
            hooks = {type(each).__module__.partition(".")[0] for each in sys.meta_path if each not in finders}
            if sys.path == search_path and not hooks & culprits:
                facts.update(self._trace_of(culprits, has_ended))
            with open(answer, "wb") as file:
                file.write(b"-" + marshal.dumps(facts))
            os._exit(0)

        self.process.renew()
        self.process.own_descriptors.add(answer)
        if is_own:  # it might go on to train, as a rank that it is not
            self.watch.on_difference = lambda difference: refuse(f"importing it {difference}", has_ended=False)
        try:
            seeds = self.watch.run_import(load, variables)
        except BaseException as error:
            difference = self.watch.difference
            is_missing = difference is None and isinstance(error, ImportError)
            refuse(f"importing it {difference or f'raised {type(error).__name__}: {error}'}", is_missing)
        self.watch.on_difference = None
        difference = self.watch.difference or self.process.difference()
        if difference is not None:
            refuse(f"importing it {difference}")
        if seeds and not may_seed:
            refuse("importing it seeds a generator, which would come at another point of the script")
        self.has_seeded |= seeds
        self.count += 1
        if self.watch.reads_files and self._keeper is None:
            self._keeper = (parent, answer)
            os.write(answer, b"k")
        else:
            os.write(answer, b"+")
            os.close(answer)
            self.process.own_descriptors.remove(answer)

    def _trace_of(self, culprits: set[str], has_ended: bool) -> dict[str, Any]:
        """What others imported before `culprits` set a variable that a native library may read as it loads."""
        facts: dict[str, Any] = {"variables": [], "dependencies": [], "can_be_passed": has_ended}
        for name, variable in self.watch.events:
            is_culprit = name.partition(".")[0] in culprits
            if variable is None:
                if not is_culprit and is_installed(
                    getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
                ):
                    facts["dependencies"].append(name)
            elif is_culprit and variable.startswith(READ_AFTER_IMPORT):
                facts["variables"].append(variable)
            elif is_culprit:
                return {**facts, "can_be_passed": False}
        return facts

    def _remove_temporary_files(self) -> None:
        for path in filter(os.path.exists, self.watch.temporary_paths):
            if os.path.isdir(path):
                sys.modules["tempfile"]._shutil.rmtree(path, ignore_errors=True)
            else:
                os.unlink(path)

    def _end_others(self, fork: int) -> None:
        """Ends a fork that was dropped, and whatever its imports started."""
        import signal

        session = os.getsid(0)
        needed = (session, os.getpid(), self._keeper and self._keeper[0])
        for pid in (fork, *map(int, filter(str.isdigit, os.listdir("/proc")))):
            try:
                if pid not in needed and os.getsid(pid) == session:
                    os.kill(pid, signal.SIGKILL)
            except OSError:
                continue
        try:  # noqa: SIM105
            os.waitpid(fork, 0)
        except ChildProcessError:
            pass  # an import has set SIGCHLD to be ignored
