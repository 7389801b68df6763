"""Finds and runs the ddprun of this wheel. launcher/commands/torchrun_command.h is the other end."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from importlib import metadata
from typing import Any

STOP_SIGNALS = ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"]


class Unserved(Exception):
    """Why ddprun cannot serve a call."""


def command(program: str, mode: str, words: list[str]) -> list[str]:
    return [program, "--as-torchrun", mode, sys.executable, *words]


def installed_program() -> str:
    for distribution in metadata.distributions(name="ddprun"):
        for file in distribution.files or ():
            if file.parts[-2:] == ("bin", "ddprun"):
                return os.path.normpath(str(file.locate()))
    raise Unserved("the ddprun program is not among the installed files")


def willing_program(words: list[str]) -> str:
    """The path of ddprun, once it has said that it understands the words."""
    program = installed_program()
    try:
        answer = subprocess.run(command(program, "ask", words), stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise Unserved(f"{program} does not start: {error.strerror}") from None
    if answer.returncode != 0:
        said = " ".join(answer.stderr.decode(errors="replace").split())
        raise Unserved(said or f"{program} ended with status {answer.returncode}")
    return program


@contextlib.contextmanager
def handling(names: list[str], handler: Any) -> Iterator[None]:
    numbers = {signal.Signals[name] for name in names if name in signal.Signals.__members__}
    numbers -= {signal.SIGKILL, signal.SIGSTOP}
    # ddprun passes these on to the ranks. A handler of the program's own stays, as under torch.
    numbers |= {number for number in (signal.SIGUSR1, signal.SIGUSR2) if signal.getsignal(number) == signal.SIG_DFL}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        numbers.discard(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers.clear()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


def run_job(program: str, words: list[str], signals_to_handle: str) -> tuple[int, dict[str, Any]]:
    """Runs ddprun as a child that gets our signals. Gives its status, and its report if it sent one."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        child.send_signal(number) if child else early.append(number)

    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    reader, writer = os.pipe()
    names = STOP_SIGNALS + signals_to_handle.replace(",", " ").split()
    with open(reader, "rb") as reports, handling(names, pass_on):
        try:
            child = subprocess.Popen(command(program, str(writer), words), pass_fds=[writer])
        finally:
            os.close(writer)
        try:
            for number in early:
                child.send_signal(number)
            line = reports.readline()
        except BaseException:  # from another signal's handler, such as a test's timeout
            child.terminate()
            reports.close()
            raise
        finally:
            status = child.wait()
    return 128 - status if status < 0 else status, json.loads(line) if line.endswith(b"\n") else {}
