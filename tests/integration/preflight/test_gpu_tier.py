"""The machinery of tests/gpu, as far as it can run without a GPU."""

import re
import sys

import pytest
from preflight_support import gpus
from support import DDPRUN, ROOT, torch_python

TIER = ROOT / "tests/gpu/run.py"


def test_without_a_gpu_it_fails_rather_than_skips(box):
    run = box.run(TIER, DDPRUN, program=sys.executable)
    assert run.code == 2 and "no working torch" in run.stderr
    run = box.run(TIER, DDPRUN, program=torch_python())
    assert run.code == 2 and "sees no CUDA GPU" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "outcomes"),
    [
        (
            1,
            {
                "OneGpu.test_doctor_sees_what_torch_sees": "ok",
                "OneGpu.test_a_bad_ordinal": "ok",
                "OneGpu.test_out_of_memory": "FAIL",  # no CUDA error comes, and the tier must notice
                "TwoGpus.test_training_on_nccl": "skipped 'needs 2 GPUs'",
            },
        ),
        (2, {"TwoGpus.test_the_self_test_passes": "ok", "TwoGpus.test_training_on_nccl": "ok"}),
    ],
    ids=["one-gpu", "two-gpus"],
)
def test_cases_pass_fail_and_skip_on_stand_ins(box, count, outcomes):
    env = gpus(count) | {"PYTHONPATH": ROOT / "tests/standins/cpu_as_gpu"}
    run = box.run(TIER, DDPRUN, *outcomes, program=torch_python(), env=env)
    assert re.findall(r"\) \.\.\. (.*)", run.stderr) == list(outcomes.values()), run.stderr
    assert run.code == ("FAIL" in outcomes.values())
