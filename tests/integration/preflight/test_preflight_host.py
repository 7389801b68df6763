"""Shared memory, limits, the launch itself, and doctor's output."""

import os
import re
import venv

import pytest
from preflight_support import (
    RANK_MARKER,
    doctor,
    expect,
    finding,
    gpus,
    need_no_real_gpu,
    shm_of,
    started_ranks,
    with_mounts,
)
from support import ROOT, torch_python

MANUAL = ROOT / "man/ddprun-doctor.1"


def test_a_cpu_job_in_a_small_container_prints_nothing(box):
    need_no_real_gpu()
    box.write("train.py", RANK_MARKER + "# mp.spawn(main) is not used, nor is --local_rank\n")
    run = box.run("--nproc", 8, "train.py", env={"OMP_NUM_THREADS": 1}, prefix=with_mounts(shm_of("64m")))
    assert (run.code, run.stdout, run.stderr, started_ranks(box)) == (0, "", "", 8)
    expect(doctor(box, prefix=with_mounts(shm_of("64m"))), "shm-small", "warning", "64 MiB")


def test_shared_memory_is_measured_by_what_is_free(box):
    def with_shm(*commands):
        return doctor(box, "--nproc", 2, env=gpus(), prefix=with_mounts(*commands))

    assert not finding(with_shm(shm_of("2g")), "shm-small")
    assert not finding(with_shm(shm_of("0")), "shm-small")
    expect(with_shm(shm_of("290m")), "shm-small", "note")
    expect(with_shm(shm_of("290m"), "fallocate -l 10m /dev/shm/left"), "shm-small", "warning", "280 MiB", "286 MiB")
    expect(with_shm("mount -t tmpfs tmpfs /dev", "mknod /dev/null c 1 3"), "shm-small", "warning", "does not exist")


@pytest.mark.parametrize(("files", "warned"), [(256, True), (1024, False)])
def test_the_descriptor_limit(box, files, warned):
    box.write("train.py", RANK_MARKER)
    run = box.run("train.py", prefix=["prlimit", f"--nofile={files}:1024"])
    assert run.code == 0
    assert ("warning[fd-limit]" in run.stderr) == warned


@pytest.mark.parametrize(("tasks", "warned"), [(40, True), (400, False)])
def test_the_cgroups_task_limit(box, limited, tasks, warned):
    report = doctor(box, "--nproc", 4, prefix=limited("pids", ("pids.max", "pids.max"), tasks))
    assert bool(finding(report, "process-limit")) == warned


@pytest.mark.parametrize(("mebibytes", "warned"), [(256, True), (4096, False)])
def test_the_cgroups_memory_limit(box, limited, mebibytes, warned):
    prefix = limited("memory", ("memory.limit_in_bytes", "memory.max"), mebibytes << 20)
    report = doctor(box, "--nproc", 2, env=gpus(), prefix=[*prefix, *with_mounts(shm_of("8g"))])
    assert bool(finding(report, "memory-small")) == bool(finding(report, "shm-small")) == warned


@pytest.mark.parametrize(("nodes", "warned"), [(2, True), (1, False)])
def test_locked_memory_with_infiniband(box, nodes, warned):
    devices = ["mount -t tmpfs tmpfs /dev", "mknod /dev/null c 1 3", "mkdir -p /dev/shm /dev/infiniband/uverbs0"]
    prefix = [*with_mounts(*devices), "prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    found = finding(doctor(box, "--nnodes", nodes, env=gpus(), prefix=prefix), "memlock-low")
    assert (found and found["severity"]) == ("warning" if warned else None)


def test_the_log_folder(box):
    (box.folder / "disk").mkdir()

    def on_disk(options):
        prefix = with_mounts(f"mount -t tmpfs -o {options} tmpfs disk")
        return doctor(box, "--log-dir", "disk/new/logs", "--tee", 3, prefix=prefix)

    expect(on_disk("ro"), "log-dir-unwritable", "error", "Read-only")
    expect(on_disk("size=64k"), "disk-full", "warning", "64 KiB")
    report = on_disk("size=8m")
    assert not finding(report, "disk-full") and not finding(report, "log-dir-unwritable")


def test_the_wrong_interpreter_is_named_with_the_right_one(box):
    right = torch_python()
    venv.create(box.folder / "empty", symlinks=True)
    wrong = box.folder / "empty/bin/python"
    box.write("train.py", "import torch\n")
    report = doctor(box, "train.py", python=right, env={"PYTHON_EXEC": wrong})
    expect(report, "missing-module", "warning", str(wrong), str(right))
    assert not finding(doctor(box, "train.py", python=right), "missing-module")


def test_a_script_that_wants_local_rank_is_warned_and_still_run(box):
    box.write(
        "pkg/train.py",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
        print(parser.parse_args().local_rank)
        """,
    )
    run = box.run("--nproc", 2, "-m", "pkg.train")
    assert run.code == 0 and "warning[local-rank-argument]" in run.stderr
    assert not finding(doctor(box, "--nproc", 2, "--legacy-launch", "pkg/train.py"), "local-rank-argument")


def test_a_script_in_a_pipe_is_left_for_python_to_read(box):
    read_end, write_end = os.pipe()
    os.write(write_end, RANK_MARKER.encode())
    os.close(write_end)
    run = box.run("/dev/stdin", stdin=read_end)
    os.close(read_end)
    assert (run.code, started_ranks(box)) == (0, 1)


@pytest.mark.parametrize("variable", ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"])
def test_an_interface_must_exist(box, variable):
    expect(doctor(box, env={variable: "absent7"}), "nccl-network", "warning", variable, "absent7", "lo")
    assert not finding(doctor(box, env={variable: "lo"}), "nccl-network")


def test_doctor_fails_on_errors_and_when_strict_on_warnings(box):
    report = doctor(box, "--nproc", 3, env=gpus())
    assert (report["schema"], report["outcome"], report["root_cause"]) == (1, "succeeded", None)
    report = doctor(box, "--nproc", 3, "--preflight", "strict", env=gpus())
    assert (report["outcome"], report["root_cause"]["id"]) == ("refused", "gpu-count-mismatch")
    run = box.run("doctor", "absent.py")
    assert run.code == 1 and "error[script-not-found]" in run.stdout and "shared memory" in run.stdout


def test_doctors_json_survives_bytes_that_are_not_text(box):
    report = doctor(box, env=gpus(NAME=os.fsdecode(b'\xff"\n')))
    assert report["facts"]["gpus"][0]["name"] == '\ufffd"\n'


def test_the_manual_lists_exactly_the_findings_of_the_checks():
    sources = "".join(path.read_text() for path in (ROOT / "launcher/preflight").rglob("*.cpp"))
    constants = dict(re.findall(r'(k\w+) = "([a-z-]+)"', (ROOT / "supervisor/diagnosis/model/cause_ids.h").read_text()))
    emitted = {constants[name] for name in re.findall(r"cause_id::(k\w+)", sources)}
    checks = MANUAL.read_text().split(".Sh CHECKS")[1].split(".Sh ENVIRONMENT")[0]
    assert emitted == set(re.findall(r"^\.It Sy (\S+)$", checks, re.MULTILINE))
    assert "shm-small" in emitted
