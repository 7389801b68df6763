"""A file system that can be made to hang, as NFS does when its server dies."""

import os
import signal
import subprocess
from pathlib import Path

from . import processes
from .waiting import wait_until


def build_server(folder):
    """Returns the program for Share, or None where FUSE cannot be used."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not os.path.exists("/usr/include/fuse3"):
        return None
    program = folder / "mirrorfs"
    source = Path(__file__).with_name("mirrorfs.c")
    subprocess.run(["cc", "-o", program, source, "-I/usr/include/fuse3", "-lfuse3"], check=True)
    return program


class Share:
    """`folder`/share, mounted for commands that start with `prefix`. The test finds its files in `backing`.

    `enter` is a command prefix that leads to the mount namespace to use.
    """

    def __init__(self, server, folder, enter=("unshare", "--mount")):
        self.path, self.backing = folder / "share", folder / "backing"
        self.path.mkdir()
        self.backing.mkdir()
        self._server = processes.start([*enter, server, self.backing, self.path])
        self.prefix = ("nsenter", "-t", self._server.pid, "--mount", "env", "-C", folder)

        def mounted():
            assert self._server.poll() is None, "mirrorfs could not mount"
            return f" {self.path} " in Path(f"/proc/{self._server.pid}/mounts").read_text()

        wait_until(mounted, "the share to be mounted")

    def hang(self):
        """Every access blocks from now on."""
        self._server.send_signal(signal.SIGUSR1)
        wait_until(lambda: processes.stat(self._server.pid).state == "T", "the share's server to stop")

    def resume(self):
        self._server.send_signal(signal.SIGCONT)

    def close(self):
        """Accesses that are blocked fail."""
        self._server.kill()
        self._server.wait()
