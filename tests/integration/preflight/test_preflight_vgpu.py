"""HAMi's locks: real files, in a private /tmp."""

import fcntl
import mmap
import os
import struct
import time

import pytest
from preflight_support import (
    RANK_MARKER,
    doctor,
    expect,
    finding,
    gpus,
    private_tmp,
    shm_of,
    standin,
    started_ranks,
    with_mounts,
)

NO_SUCH_PID = 2**22 + 1
ALONE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]  # no stranger in /proc


def hami(box, release, *mounts, wrapper=(), **variables):
    """The options to run under that release of HAMi."""
    variables = gpus(CALLS="calls") | {"LD_PRELOAD": standin(f"hami_{release}") / "libvgpu.so"} | variables
    return {
        "env": {"ASAN_OPTIONS": "verify_asan_link_order=0"} | variables,
        "prefix": [*with_mounts(*private_tmp(box), *mounts), *wrapper],
    }


def lock_file(box, age):
    lock = box.write("tmp/vgpulock/lock", "")
    os.utime(lock, (time.time() - age,) * 2)
    return lock


def region_file(box, *, start=1, lock=1, owner=0, minor=2, size=2008953, start_at=2008920):
    content = bytearray(size)
    struct.pack_into("<iIIxxxxQI", content, 0, 19920718, 1, minor, owner, lock)
    struct.pack_into("<I", content, start_at, start)
    path = box.write("tmp/cudevshr.cache", "")
    path.write_bytes(content)
    return path


def test_four_problems_are_all_reported_before_any_rank_starts(box):
    lock = lock_file(box, age=600)
    before = lock.stat()
    box.write(
        "train.py",
        """
        import sys
        print("a rank started", file=sys.stderr)

        def main():
            import torch.multiprocessing as mp
            mp.spawn(print, nprocs=2)
        """,
    )
    run = box.run("--nproc", 4, "train.py", **hami(box, 240, shm_of("64m")))
    assert run.code == 0
    before_the_ranks, _ = run.stderr.split("a rank started", 1)
    for identifier in ("gpu-count-mismatch", "vgpu-lock", "shm-small", "nested-launch"):
        assert f"warning[{identifier}]" in before_the_ranks
    assert (lock.stat().st_ino, lock.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


@pytest.mark.parametrize(
    ("release", "version", "state"),
    [
        (240, "2.5.0 or older", "stale"),
        (260, "2.5.1 to 2.8.0", "stale"),
        (280, "between 2.8.0 and 2.8.1", "unknown"),
        (290, "2.8.1 to 2.9.0", "free"),
        (2100, "newer than 2.9.0", "free"),
    ],
)
def test_an_old_lock_file_matters_only_to_releases_that_use_it(box, release, version, state):
    lock_file(box, age=600)
    report = doctor(box, **hami(box, release))
    assert (report["facts"]["vgpu"]["version"], report["facts"]["vgpu"]["start_lock"]) == (version, state)
    assert any(f["id"] == "vgpu-lock" and f["severity"] != "note" for f in report["findings"]) == (state == "stale")
    assert "cuInit" not in (box.folder / "calls").read_text()


def test_a_free_lock_is_left_free_and_the_quota_is_shown(box):
    folder = box.folder / "tmp/vgpulock"
    folder.mkdir(parents=True)
    before = folder.stat().st_mtime_ns
    report = doctor(box, **hami(box, 260, CUDA_DEVICE_MEMORY_LIMIT_1="3072m"))
    assert not finding(report, "vgpu-lock") and not finding(report, "vgpu-fault")
    expect(report, "vgpu-quota", "note", "GiB on GPU 1")
    assert report["facts"]["vgpu"]["quota_bytes"] == [None, 3 << 30]
    assert folder.stat().st_mtime_ns == before

    report = doctor(box, **hami(box, 270))
    expect(report, "vgpu-fault", "warning", "NCCL", "2.8.3")
    assert not finding(report, "vgpu-quota")


def test_a_missing_or_read_only_folder_is_unwritable(box):
    box.write("train.py", RANK_MARKER)
    refused = box.run("--nproc", "gpu", "train.py", **hami(box, 240))
    assert (refused.code, started_ranks(box)) == (1, 0)
    expect(refused.report, "vgpu-lock", "error", "for ever", "No such file")
    assert not (box.folder / "tmp/vgpulock").exists()

    (box.folder / "tmp/vgpulock").mkdir()
    warned = box.run("--nproc", "gpu", "train.py", **hami(box, 260, "mount -t tmpfs -o ro tmpfs /tmp/vgpulock"))
    assert (warned.code, started_ranks(box)) == (0, 2)
    expect(warned.report, "vgpu-lock", "warning", "Read-only")


def test_a_held_lock_is_waited_for(box):
    lock = lock_file(box, age=0)
    box.write("train.py", RANK_MARKER)
    run = box.start("train.py", **hami(box, 260))
    run.wait_for("release HAMi's start-up lock")
    lock.unlink()
    assert run.code == 0
    assert not finding(run.report, "vgpu-lock")


def test_a_lock_left_by_the_last_attempt_is_seen_before_the_restart(box):
    (box.folder / "tmp/vgpulock").mkdir(parents=True)
    box.write(
        "train.py",
        """
        import os, sys
        print("attempt", os.environ["TORCHELASTIC_RESTART_COUNT"], "runs", file=sys.stderr)
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            open("/tmp/vgpulock/lock", "x").close()
            sys.exit(3)
        """,
    )
    run = box.run("--max-restarts", 1, "train.py", **hami(box, 260))
    assert run.code == 0
    places = [run.stderr.index(text) for text in ("attempt 0 runs", "warning[vgpu-lock]", "attempt 1 runs")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("region", "start_lock", "region_lock"),
    [
        ({}, "free", "free"),
        ({"start": 0}, "stale", "free"),
        ({"start": 0, "minor": 1, "size": 2008985, "start_at": 56}, "stale", "free"),
        ({"start": 0, "minor": 3}, "unknown", "unknown"),
        ({"start": 0, "size": 3000000}, "unknown", "unknown"),
        ({"lock": 0, "owner": NO_SUCH_PID}, "free", "stale"),
        ({"lock": 0, "owner": 1}, "free", "held"),
    ],
)
def test_the_region_files_semaphores_are_read(box, region, start_lock, region_lock):
    path = region_file(box, **region)
    before = path.read_bytes()
    report = doctor(box, **hami(box, 290, wrapper=ALONE))
    assert (report["facts"]["vgpu"]["start_lock"], report["facts"]["vgpu"]["region_lock"]) == (start_lock, region_lock)
    warned = any(f["id"] == "vgpu-lock" and f["severity"] == "warning" for f in report["findings"])
    assert warned == bool({start_lock, region_lock} & {"stale", "held"})
    assert ("nvmlInit" in (box.folder / "calls").read_text()) == (region_lock in ("free", "unknown"))
    assert path.read_bytes() == before


@pytest.mark.parametrize("release", [290, 2100])
def test_a_lock_with_a_live_holder_is_held_not_stale(box, release):
    path = region_file(box, start=0)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0):
        fcntl.lockf(file, fcntl.LOCK_EX, 1, 0x40000000)
        report = doctor(box, **hami(box, release))
    expect(report, "vgpu-lock", "note", "held")


def test_a_lock_is_not_called_stale_while_a_process_cannot_be_inspected(box):
    region_file(box, start=0)
    # The shell stays as pid 1, with capabilities that its child lacks.
    wrapper = [*ALONE, "sh", "-c", 'setpriv --bounding-set=-all "$@"; exit', "sh"]
    assert doctor(box, **hami(box, 290, wrapper=wrapper))["facts"]["vgpu"]["start_lock"] == "held"


def test_the_self_test_does_not_wait_on_a_stale_lock(box):
    lock_file(box, age=600)
    expect(doctor(box, "--nccl", **hami(box, 260)), "nccl-self-test", "warning", "did not run", "stale")
    assert "cuInit" not in (box.folder / "calls").read_text()


def test_an_unwritable_region_file_is_a_fault(box):
    report = doctor(box, **hami(box, 290, CUDA_DEVICE_MEMORY_SHARED_CACHE="/tmp/absent/region.cache"))
    expect(report, "vgpu-fault", "error", "/tmp/absent")
