import contextlib
import os
import signal
import uuid
from pathlib import Path

import pytest
from kit.share import Share, build_server
from support import Workspace, need, need_namespaces, wait_until


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The torch releases between the oldest and the newest belong to the slow tier."""
    for item in items:
        if hasattr(item, "callspec") and any(value in ("2.1", "2.8.0") for value in item.callspec.params.values()):
            item.add_marker("slow")


@pytest.fixture
def box(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()


@pytest.fixture
def crashing_program(box):
    """Dies of a real SIGSEGV in write_null()."""
    return box.compile("crash", "crash.c", "-rdynamic")


@pytest.fixture(scope="session")
def share_server(tmp_path_factory):
    need("cc")
    need_namespaces()
    return build_server(tmp_path_factory.mktemp("mirrorfs")) or pytest.skip("needs /dev/fuse and libfuse3-dev")


@pytest.fixture
def share(box, share_server):
    """The folder `share` of the workspace, for commands started with `prefix=share.prefix`. It can hang."""
    mounted = Share(share_server, box.folder)
    yield mounted
    mounted.close()


@pytest.fixture
def limited(box):
    """Gives a prefix that runs in a child cgroup with one limit."""
    made = []

    def prefix(controller, files, limit):
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        v1 = [(f"/sys/fs/cgroup/{names}{path}", files[0]) for _, names, path in lines if names == controller]
        v2 = [(f"/sys/fs/cgroup{path}", files[1]) for _, names, path in lines if not names]
        try:
            parent, file = (v1 or v2)[0]
            group = Path(parent) / f"ddprun-test-{uuid.uuid4().hex}"
            group.mkdir()
            made.append(group)
            with (group / file).open("r+") as setting:
                setting.write(str(limit))
        except (OSError, IndexError):
            pytest.skip(f"needs a writable {controller} cgroup")
        return ["sh", "-ec", 'echo $$ > "$0"; exec "$@"', group / "cgroup.procs"]

    yield prefix
    box.close()
    for group in made:
        wait_until(lambda group=group: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        group.rmdir()


class Freezer:
    """A process in a frozen v1 cgroup is in state D, and does not die of SIGKILL."""

    def __init__(self, group):
        self._state, self._members = group / "freezer.state", group / "cgroup.procs"

    def freeze(self, *pids):
        for pid in pids:
            self._members.write_text(str(pid))
        self._state.write_text("FROZEN")
        wait_until(lambda: self._state.read_text() == "FROZEN\n", "the processes to freeze")

    def thaw(self):
        self._state.write_text("THAWED")

    def empty(self):
        for pid in self._members.read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        self.thaw()
        wait_until(lambda: not self._members.read_text(), "the frozen processes to end")


@pytest.fixture
def freezer():
    group = Path("/sys/fs/cgroup/freezer") / f"ddprun-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError:
        pytest.skip("needs a writable freezer cgroup (v1)")
    freezer = Freezer(group)
    yield freezer
    freezer.empty()
    group.rmdir()
