"""The NCCL self-test, on stand-ins. tests/gpu runs it on real GPUs."""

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
