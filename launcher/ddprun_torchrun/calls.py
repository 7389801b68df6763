"""Hands each way of calling torch's launcher to ddprun, or back to torch with the reason."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from . import binary
from .binary import Unserved

VARIABLE = "DDPRUN_REPLACE_TORCHRUN"
has_said_why = ContextVar("has_said_why", default=False)


def is_wanted() -> bool:
    """A program may have turned it off since Python started."""
    value = os.environ.get(VARIABLE, "")
    if value not in ("", "0", "1"):
        raise Unserved(f"{VARIABLE} needs 1 for on or 0 for off, not {value!r}")
    return value == "1"


def say_why(reason: Unserved) -> None:
    print(f"ddprun: torch's own launcher takes this job: {reason}", file=sys.stderr, flush=True)


def become_ddprun(words: list[str]) -> None:
    """Returns only if torch's launcher is to go on."""
    try:
        if is_wanted():
            program = binary.willing_program(words)
            os.execv(program, binary.command(program, "run", words))
    except Unserved as reason:
        say_why(reason)


def run(own: Callable[[Namespace], None], args: Namespace) -> None:
    """`torch.distributed.run.run`. The caller lives on, and may start more jobs."""
    from . import arguments, ending

    try:
        if not is_wanted():
            return own(args)
        words = arguments.words_for(args)
        program = binary.willing_program(words)
    except Unserved as reason:
        say_why(reason)
    else:
        status, report = binary.run_job(program, words, getattr(args, "signals_to_handle", None) or "")
        if status != 0:
            raise ending.exception_for(status, report, str(args.training_script))
        return None
    token = has_said_why.set(True)
    try:
        return own(args)
    finally:
        has_said_why.reset(token)


def launch_agent(own: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """What `elastic_launch` calls. It starts Python functions and returns their values, which ddprun cannot."""
    if not has_said_why.get() and os.environ.get(VARIABLE, "") not in ("", "0"):
        say_why(Unserved("the program calls elastic_launch, not torch.distributed.run"))
    return own(*arguments, **options)
