"""What differs between releases of torchrun. `make test-newest-torch` adds the newest on PyPI."""

import json

import pytest
from support import CACHE, torch_python

RELEASES = ["1.11", "2.1", "2.8.0", "2.14.1"] + ["newest"] * (CACHE / "torch-newest").exists()

LIST_FLAGS = """
import json
from torch.distributed.run import get_args_parser
print(json.dumps([
    flag if action.nargs == 0 else f"{flag}={next(iter(action.choices or [1]))}"
    for action in get_args_parser()._actions for flag in action.option_strings
]))
"""


@pytest.mark.parametrize("release", RELEASES)
def test_every_flag_of_torchrun_is_known(box, release):
    flags = json.loads(box.run("-c", LIST_FLAGS, program=torch_python(release)).stdout)
    assert len(flags) > 20
    assert {flag: run.stderr for flag in flags if (run := box.run(flag, "--version")).code} == {}


def test_exit_barrier_timeout_is_accepted_unless_negative(box):
    assert box.run("--exit_barrier_timeout", 0.5, "--no-python", "true").code == 0
    assert "0 or more" in box.run("--exit-barrier-timeout=-1", "--no-python", "true").stderr


@pytest.mark.parametrize("release", [None, *RELEASES[3:]])
def test_virtual_local_rank_shares_out_hip_devices_from_2_15(box, release):
    run = box.run(
        *("--nproc=2", "--virtual-local-rank", "--no-python", "sh", "-c"),
        "echo $CUDA_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES",
        python=release and torch_python(release),
        env={"HIP_VISIBLE_DEVICES": "4, 6", "CUDA_VISIBLE_DEVICES": None},
    )
    assert sorted(run.stdout.splitlines()) == (["0 4, 6", "1 4, 6"] if release == "2.14.1" else ["4 4", "6 6"])
