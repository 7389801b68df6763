"""Every way in which srun binds tasks to GPUs gives one rank per GPU, with and without device cgroups."""

import os
import shutil
from pathlib import Path

import pytest
from preflight_support import expect, finding, gpus
from support import DDPRUN, ROOT, need_namespaces

# Prints the node's number for the GPU that LOCAL_RANK selects, as CUDA would find it.
SHOW_GPU = """
    import errno, os

    def may_open(gpu):
        try:
            os.close(os.open(f"{os.environ['STANDIN_DEVICES']}{gpu}", os.O_RDONLY))
        except OSError as error:
            return error.errno != errno.EPERM
        return True

    gpus = [gpu for gpu in range(4) if may_open(gpu)]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = [gpus[int(entry)] for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    os.write(1, f"gpu {gpus[int(os.environ['LOCAL_RANK'])]} of {os.environ['WORLD_SIZE']}\\n".encode())
"""
LAYOUTS = {
    "srun -n4 --gres=gpu:4 --gpu-bind=mask_gpu:0x3,0x3,0xc,0xc": [0, 1, 2, 3],
    "srun -n4 --gres=gpu:4 --gpu-bind=mask_gpu:0x3,0xc,0x3,0xc": [0, 1, 2, 3],
    "srun -n2 --gres=gpu:4 --gpu-bind=mask_gpu:0x3,0xc": [0, 1, 2, 3],
    "srun -n2 --gres=gpu:4 --gpu-bind=mask_gpu:0xc,0xc": [2, 3],
    "srun -n3 --gres=gpu:3 --gpu-bind=mask_gpu:0x1,0x6,0x6": [0, 1, 2],
    "srun -n4 --gres=gpu:4 --gpu-bind=closest": [0, 1, 2, 3],
    "srun -n4 --gpus-per-task=1": [0, 1, 2, 3],
    "srun -n2 --gpus-per-task=2": [0, 1, 2, 3],
    "salloc -n4 --gpus-per-task=1 --gpu-bind=none srun": [0, 1, 2, 3],
}


@pytest.mark.parametrize("cgroups", [0, 1], ids=["variables-only", "device-cgroups"])
def test_on_a_real_cluster_each_gpu_gets_one_rank(box, cgroups):
    need_namespaces()
    if not shutil.which("slurmctld", path="/usr/bin:/usr/sbin"):
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    if cgroups and not Path("/sys/fs/cgroup/devices/cgroup.procs").exists():
        pytest.skip("needs the devices controller of cgroup v1")
    box.write("show.py", SHOW_GPU)
    script = "export STANDIN_DEVICES=$CLUSTER_DIR/dev/gpu\n" + "".join(
        f'DDPRUN_REPORT= {layout} "$1" show.py >{index}.txt\n' for index, layout in enumerate(LAYOUTS)
    )
    env = gpus(4, ["nvml"]) | {"CLUSTER_DEVICE_CGROUPS": cgroups}
    run = box.run(1, "--", "sh", "-ec", script, "sh", DDPRUN, program=ROOT / "tests/tools/slurm-cluster", env=env)
    assert run.code == 0 and "[slurm-" not in run.stderr and "waiting up to" not in run.stderr, run.stderr
    seen = {layout: sorted((box.folder / f"{i}.txt").read_text().splitlines()) for i, layout in enumerate(LAYOUTS)}
    assert seen == {layout: [f"gpu {gpu} of {len(used)}" for gpu in used] for layout, used in LAYOUTS.items()}


def tasks(box, lists, *arguments, env):
    """One node's tasks, each with the CUDA_VISIBLE_DEVICES that Slurm would give it."""
    step = {
        "SLURM_JOB_ID": f"{os.getpid()}{box.folder.stat().st_ino}",
        "SLURM_STEP_ID": 0,
        "SLURM_NODEID": 0,
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_STEP_TASKS_PER_NODE": len(lists),
    }
    runs = [
        box.start(*arguments, env=env | step | {"SLURM_LOCALID": task, "CUDA_VISIBLE_DEVICES": devices})
        for task, devices in enumerate(lists)
    ]
    assert all(run.code is not None for run in runs)
    return runs


SHOW_LIST = ("--no-python", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES of $WORLD_SIZE")


def test_a_task_for_which_no_gpu_is_left_says_so(box):
    runs = tasks(box, ["0,1", "0,1", "0,1", "2,3"], *SHOW_LIST, env=gpus(4) | {"SLURM_GPUS_ON_NODE": 4})
    assert [run.stdout for run in runs] == ["0 of 5\n", "1 of 5\n", "0 of 5\n", "2,3 of 5\n" * 2]
    assert ["[slurm-tasks-share-gpus]" in run.stderr for run in runs] == [False, False, True, False]


def test_without_a_driver_lists_that_all_start_at_0_are_taken_as_renumbered(box):
    runs = tasks(box, ["0,1", "0,1"], *SHOW_LIST, env=gpus(0) | {"SLURM_GPUS_ON_NODE": 4})
    assert [run.stdout for run in runs] == ["0,1 of 4\n" * 2] * 2


def test_with_a_task_per_gpu_one_self_test_covers_the_node(box):
    arguments = ("--preflight", "full", "--no-python", "true")
    env = gpus(3, CALLS="calls") | {"SLURM_GPUS_ON_NODE": 3}
    runs = tasks(box, ["0,1,2"] * 3, *arguments, env=env)
    assert [run.code for run in runs] == [0, 0, 0]
    assert any("over 3 GPUs gave the right sums" in found["summary"] for found in runs[0].report["findings"])
    assert (box.folder / "calls").read_text().count("cuDevicePrimaryCtxRetain") == 3

    runs = tasks(box, ["0,1,2"] * 3, *arguments, env=env | {"STANDIN_BROKEN": "1,2"})
    assert [run.code for run in runs] == [1, 1, 1]
    assert all("between GPUs 1 and 2" in run.said for run in runs)
    assert sum("between GPUs 1 and 2" in run.stderr for run in runs) == 1


def test_nccl_that_cannot_reach_a_hidden_gpu_is_not_blamed_on_the_script(box):
    box.write(
        "train.py",
        """
        raise RuntimeError("NCCL error in: ProcessGroupNCCL.cpp:3699, unhandled cuda error, NCCL version 2.28.9\\n"
                           "ncclUnhandledCudaError: Call to CUDA function failed.\\n"
                           "Last error:\\nCuda failure 101 'invalid device ordinal'")
        """,
    )
    env = gpus(1) | {"SLURM_GPUS_ON_NODE": 2, "SLURM_TRES_PER_TASK": "gres/gpu=1"}
    run = tasks(box, ["0", "0"], "train.py", env=env)[0]
    assert (run.cause["id"], run.cause["confidence"]) == ("gpu-peer-hidden", "likely")
    assert "--gpus-per-task" in run.stderr and "only 1 of the step's 2 GPUs" in run.said
    expect(run.report, "gpu-peer-hidden", "note")

    run = tasks(box, ["0", "1"], "--no-python", "true", env=env | {"STANDIN_GPUS": 2})[0]
    assert run.code == 0 and not finding(run.report, "gpu-peer-hidden")
