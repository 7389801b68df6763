"""The NCCL self-test, on stand-ins and, under the marker `gpu`, on real GPUs."""

import os
import shutil
import subprocess

import pytest
from preflight_support import RANK_MARKER, doctor, expect, gpus, started_ranks
from support import wait_until


def test_each_gpu_gets_a_process_and_the_sums_are_right(box):
    report = doctor(box, "--nccl", env=gpus(3, CALLS="calls"))
    expect(report, "nccl-self-test", "note", "3 GPUs", "right sums", "GB/s")
    calls = [line.split() for line in (box.folder / "calls").read_text().splitlines()]
    assert len({pid for name, pid in calls if name == "ncclCommDestroy"}) == 3


def test_only_the_gpus_that_cuda_offers_are_tested(box):
    box.write("train.py", RANK_MARKER)
    env = gpus(MIG=1, CUDA_GPUS=1, cuDeviceGet_1=101)
    run = box.run("--nproc", 2, "--preflight", "full", "train.py", env=env)
    assert (run.code, started_ranks(box)) == (0, 2)
    expect(run.report, "nccl-self-test", "note", "over 1 GPU")


def test_the_jobs_wish_for_non_blocking_nccl_does_not_fail_the_test(box):
    expect(doctor(box, "--nccl", env=gpus() | {"NCCL_COMM_BLOCKING": 0}), "nccl-self-test", "note", "right sums")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"GPUS": 3, "BROKEN": "2", "SYMPTOM": "crash"}, ["GPU 2 fails with every partner", "SIGSEGV"]),
        ({"GPUS": 3, "BROKEN": "0,2", "SYMPTOM": "wrong"}, ["between GPUs 0 and 2", "is 7, not 6"]),
        ({"BROKEN": "p2p"}, ["works without P2P", "NCCL_P2P_DISABLE=1", "told to fail"]),
        ({"cuMemAlloc_v2_1": 2}, ["GPU 1 fails even alone", "cuMemAlloc_v2 gave error 2"]),
        ({"GPUS": 1, "ASYNC_ERROR": 6}, ["the all-reduce gave error 6"]),
    ],
)
def test_a_failure_is_traced_to_a_gpu_or_link(box, settings, words):
    report = doctor(box, "--nccl", env=gpus(**settings))
    expect(report, "nccl-self-test", "error", *words)
    assert report["exit_code"] == 1


def test_a_hang_is_given_up_and_tried_without_p2p(box):
    report = doctor(box, "--nccl", env=gpus(BROKEN="p2p", SYMPTOM="hang") | {"DDPRUN_DRIVER_TIMEOUT": 3})
    expect(report, "nccl-self-test", "error", "hung", "works without P2P")
    wait_until(lambda: not box.processes(), "the hung processes to be gone")


@pytest.mark.parametrize(("settings", "code", "ranks"), [({}, 0, 2), ({"BROKEN": "1"}, 1, 0), ({"GPUS": 0}, 0, 2)])
def test_preflight_full_refuses_only_a_failed_self_test(box, settings, code, ranks):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", 2, "--preflight", "full", "train.py", env=gpus(**settings))
    assert (run.code, started_ranks(box)) == (code, ranks)
    expect(run.report, "nccl-self-test", "error" if code else "note")


@pytest.fixture
def real_gpus():
    """Their UUIDs, by nvidia-smi."""
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU: there is no nvidia-smi")
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    if listed.returncode or not listed.stdout.strip():
        pytest.skip("needs an NVIDIA GPU: nvidia-smi lists none")
    return listed.stdout.split()


@pytest.fixture
def cuda_python(real_gpus):
    python = os.environ.get("TEST_CUDA_PYTHON") or shutil.which("python3")
    if subprocess.run([python, "-c", "import torch; assert torch.cuda.is_available()"], capture_output=True).returncode:
        pytest.skip("needs a torch built for CUDA: name its python in TEST_CUDA_PYTHON")
    return python


@pytest.mark.gpu
def test_real_gpus_are_seen_as_nvidia_smi_sees_them(box, real_gpus):
    report = doctor(box, env={"CUDA_VISIBLE_DEVICES": real_gpus[-1]})
    assert [gpu["uuid"] for gpu in report["facts"]["gpus"]] == real_gpus
    assert (report["facts"]["visible_gpus"], report["exit_code"]) == (1, 0)


@pytest.mark.gpu
def test_the_self_test_passes_on_real_gpus(box, cuda_python):
    report = doctor(box, "--nccl", python=cuda_python)
    expect(report, "nccl-self-test", "note", "right sums")
    ask = "import torch; print(*torch.cuda.get_arch_list())"
    built_for = subprocess.check_output([cuda_python, "-c", ask], text=True).split()
    assert report["facts"]["torch"]["architectures"] == built_for


@pytest.mark.gpu
def test_an_nccl_job_runs_on_real_gpus(box, cuda_python):
    box.write(
        "train.py",
        """
        import os
        import torch
        import torch.distributed as dist

        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        total = torch.ones(1, device="cuda")
        dist.all_reduce(total)
        assert total.item() == torch.cuda.device_count()
        dist.destroy_process_group()
        """,
    )
    run = box.run("--nproc", "gpu", "--preflight", "full", "train.py", python=cuda_python)
    assert run.code == 0, run.stderr
