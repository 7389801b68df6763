"""Turns the parsed arguments that programs give `torch.distributed.run.run` back into a command line."""

from __future__ import annotations

import os
from argparse import Namespace

from torch.distributed.run import get_args_parser

from .binary import Unserved

# Left out, these would be Slurm's to decide.
ALWAYS_GIVEN = ("nnodes", "nproc_per_node")


def as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def words_for(args: Namespace) -> list[str]:
    """Leaves out what is as torch's parser would have set it. ddprun reads the same PET_* variables."""
    if getattr(args, "run_path", False):
        raise Unserved("with --run-path the ranks take over the calling program's sys.path and main module")
    parser = get_args_parser()
    defaults = parser.parse_args(["script"])
    words = []
    for action in parser._actions:
        if not action.option_strings or not hasattr(args, action.dest):
            continue
        flag = max(action.option_strings, key=len)
        value, default = getattr(args, action.dest), getattr(defaults, action.dest, None)
        if value is None or (action.nargs == 0 and not value):
            variable = f"PET_{action.dest.upper()}"
            if default and variable in os.environ:
                raise Unserved(f"{variable} is set, but the calling program turns {flag} off")
        elif action.nargs == 0:
            words.append(flag)
        elif action.dest in ALWAYS_GIVEN or default is None or as_text(value) != as_text(default):
            words.append(f"{flag}={as_text(value)}")
    if not getattr(args, "use_env", True):  # torch.distributed.launch
        words.append("--legacy-launch")
    return [*words, "--", str(args.training_script), *map(str, args.training_script_args)]
