"""The completions, with Tab pressed in real interactive shells."""

import os
import pty
import select
import subprocess

import pytest
from support import DDPRUN, PATIENCE, need

SHELLS = {
    "bash": (["--norc", "-i"], "source <(ddprun --print-completion bash)"),
    "zsh": (["-f", "-i"], "autoload compinit; compinit -u -D; source <(ddprun --print-completion zsh)"),
    "fish": (["--no-config", "-i"], "ddprun --print-completion fish | source"),
}

# What is typed before Tab, and the arguments after it.
COMPLETIONS = {
    "--hang-t": "--hang-timeout",
    "--preflight st": "--preflight strict",
    "--preflight=st": "--preflight=strict",
    "--nproc_per": "--nproc-per-node",
    "--nproc_per_node g": "--nproc-per-node gpu",
    "--nnodes 2:4 -t 3 --max-r": "--nnodes 2:4 -t 3 --max-restarts",
    "--report evalu": "--report evaluate.py",
    "--nproc 3 evalu": "--nproc 3 evaluate.py",
    "evalu": "evaluate.py",
    "expl": "explain",
    "doc": "doc",  # doctor or docs.py
    "docs.py --hang-t": "docs.py --hang-t",
    "--ncc": "--ncc",
    "doctor --ncc": "doctor --nccl",
    "status --st": "status --stacks",
    "explain shm-exh": "explain shm-exhausted",
    "explain slurm-8": "explain slurm-81.out",
}


def read_until(terminal, mark):
    seen = b""
    while mark not in seen:
        assert select.select([terminal], [], [], PATIENCE)[0], f"the shell stopped after {seen!r}"
        seen += os.read(terminal, 4096)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_flags_values_commands_causes_and_files(box, shell):
    need(shell)
    for name in ("evaluate.py", "docs.py", "slurm-81.out"):
        box.write(name, "")
    recorder = f"""
        #!/bin/sh
        [ "$1" = --print-completion ] && exec {DDPRUN} "$@"
        echo "$*" >>typed
        echo recorded
    """
    box.write("bin/ddprun", recorder, executable=True)
    flags, load = SHELLS[shell]
    terminal, other_end = pty.openpty()
    env = {"PATH": f"{box.folder}/bin:{os.environ['PATH']}", "HOME": box.folder, "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    with subprocess.Popen(["setsid", "--ctty", shell, *flags], env=env, cwd=box.folder, **streams) as process:
        try:
            for line in [f"{load}; ddprun", *(f"ddprun {typed}\t" for typed in COMPLETIONS)]:
                os.write(terminal, f"{line} \n".encode())
                read_until(terminal, b"recorded\r\n")
        finally:
            process.kill()
            os.close(terminal)
            os.close(other_end)
    completed = [
        line.removesuffix("=") for line in (box.folder / "typed").read_text().replace("_", "-").splitlines()[1:]
    ]
    assert dict(zip(COMPLETIONS, completed, strict=True)) == COMPLETIONS
