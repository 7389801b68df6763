"""Machines for the checks to look at: stand-in GPU libraries, and private mounts."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from kit.processes import after_shell
from support import BUILD, CACHE, DDPRUN, need_namespaces

TOOLKITS = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), Path("/opt/cuda"), Path("/usr/local"), Path("/usr")]
RANK_MARKER = "import os\nopen(f'started-{os.environ[\"RANK\"]}', 'w').close()\n"


def standin(name):
    folder = BUILD / "standins" / name
    assert folder.is_dir(), f"{folder} is missing: configure with -DDDPRUN_TESTS=ON and build"
    return folder


def gpus(count=2, libraries=("nvml", "cuda", "nccl"), **settings):
    """The variables for a machine with stand-in GPUs; tests/standins explains the settings."""
    return {
        "LD_LIBRARY_PATH": ":".join(str(standin(name)) for name in libraries),
        "CUDA_VISIBLE_DEVICES": None,
        **{f"STANDIN_{name}": value for name, value in {"GPUS": count, **settings}.items()},
    }


def need_no_real_gpu():
    if Path("/proc/driver/nvidia").exists() or Path("/dev/kfd").exists() or Path("/dev/dxg").exists():
        pytest.skip("needs a machine without a GPU")


def toolkit_file(name):
    """A header or library of the CUDA toolkit, NCCL or conda-forge's cuda-nvml-dev."""
    for root in (CACHE / "cuda-headers", *TOOLKITS):
        for folder in ("include", "targets/*/include", "lib64", "lib", "lib/*-linux-gnu"):
            for path in root.glob(f"{folder}/{name}"):
                return path
    pytest.skip(f"{name} is not installed")


def with_mounts(*commands):
    """A prefix that runs shell commands in a private mount namespace first."""
    need_namespaces()
    return ["unshare", "--mount", *after_shell(*commands)]


def shm_of(size):
    return f"mount -t tmpfs -o size={size} tmpfs /dev/shm"


def private_tmp(box):
    """The commands that make the workspace's folder `tmp` the /tmp, with what a test runs still in it."""
    commands = []
    needed = [path.resolve() for path in (box.folder, BUILD, DDPRUN, CACHE, Path(sys.prefix))]
    (box.folder / "tmp").mkdir(exist_ok=True)
    for name in {path.parts[2] for path in needed if path.is_relative_to("/tmp") and path.exists()}:
        (box.folder / "tmp" / name).mkdir(exist_ok=True)
        commands.append(shlex.join(["mount", "--bind", f"/tmp/{name}", f"tmp/{name}"]))
    return [*commands, "mount --rbind tmp /tmp"]


def doctor(box, *arguments, **options):
    """The report of `ddprun doctor --json`."""
    run = box.run("doctor", "--json", *arguments, **options)
    report = json.loads(run.stdout)
    assert report["exit_code"] == run.code
    return report


def finding(report, identifier):
    """The gravest finding with that id, with all its words under "text"; None if there is none."""
    for found in report["findings"]:
        if found["id"] == identifier:
            return found | {"text": " | ".join([found["summary"], *found["evidence"], *found["fixes"]])}
    return None


def expect(report, identifier, severity, *words):
    found = finding(report, identifier)
    assert found, f"no {identifier} among {report['findings']}"
    assert found["severity"] == severity, found
    assert all(word in found["text"] for word in words), found["text"]


def started_ranks(box):
    """Those that ran RANK_MARKER."""
    return len(list(box.folder.glob("started-*")))
