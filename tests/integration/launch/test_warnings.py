"""Warning signals, and the waits before a restart."""

import signal

import pytest
from preflight_support import gpus, need_no_real_gpu

RANK = """
    import os, signal, sys, time
    rank = int(os.environ["RANK"])
    def on_signal(*_):
        {}
    for number in (signal.SIGUSR1, signal.SIGTERM) if {} else ():
        signal.signal(number, on_signal)
    os.write(1, b"up\\n")
    time.sleep(0 if os.environ["TORCHELASTIC_RESTART_COUNT"] != "0" else 600)
"""


def warned(box, handler, *flags, handles=True, number=signal.SIGUSR1):
    box.write("job.py", RANK.format(handler, handles))
    run = box.start("--nproc=2", "--max-restarts=1", *flags, "job.py")
    run.wait_for("up", count=2)
    run.process.send_signal(number)
    return run


def ending(run):
    return run.code, run.cause["id"], run.cause["detail"], run.report["restarts"]


def test_a_rank_that_leaves_first_does_not_cut_anothers_save_short(box):
    saves = "any(time.sleep(0.05) for _ in iter(lambda: rank or os.path.exists('done'), True)); sys.exit(99)"
    run = warned(box, saves, "--shutdown-timeout=0")
    run.wait_for("waiting for rank 0 to save")
    box.write("done", "")
    assert ending(run) == (99, "warning-signal", "saved", 0)
    assert [rank["exit_code"] for rank in run.report["ranks"]] == [99, 99]


def test_ranks_that_leave_with_zero_have_succeeded(box):
    assert warned(box, "sys.exit(0)").code == 0


def test_a_warning_without_a_handler_is_named(box):
    assert ending(warned(box, "pass", handles=False)) == (138, "warning-signal", "no-handler", 0)


def test_a_handler_that_raises_is_an_ordinary_failure(box):
    run = warned(box, "raise OSError('no room')")
    assert run.code == 0
    assert [attempt["id"] for attempt in run.report["attempts"]] == ["python-exception"]


@pytest.mark.parametrize(("handler", "detail"), [("sys.exit(0)", "saved"), ("pass", "save-cut-short")])
def test_the_advice_after_sigterm_fits_what_the_ranks_did(box, handler, detail):
    run = warned(box, handler, f"--shutdown-timeout={30 if detail == 'saved' else 0}", number=signal.SIGTERM)
    assert ending(run) == (143, "killed-externally", detail, 0)
    fixes = " ".join(run.cause["fixes"])
    assert "save a checkpoint" not in fixes and ("--shutdown-timeout" in fixes) == (detail != "saved")


def test_requeue_outside_slurm_only_warns(box):
    run = box.run("--requeue=5m", "--no-python", "true")
    assert run.code == 0 and "warning[no-requeue]" in run.stderr
    assert box.run("--requeue=soon", "--no-python", "true").code == 2


def test_restarts_wait_longer_each_time_and_a_signal_ends_the_wait(box):
    run = box.start("--max-restarts=9", "--no-python", "false")
    run.wait_for("restart 3 of 9, after waiting 2 s")
    assert "restart 1 of 9\n" in run.stderr and "restart 2 of 9, after waiting 1 s" in run.stderr
    run.process.terminate()
    assert run.code in (1, 143) and run.report["restarts"] < 9


def test_a_restart_waits_for_the_last_attempts_gpu_memory(box):
    need_no_real_gpu()
    held = box.folder / "held"
    script = '[ "$TORCHELASTIC_RESTART_COUNT" = 0 ] && touch held && exit 3; [ ! -e held ]'
    run = box.start("--max-restarts=1", "--no-python", "sh", "-c", script, env=gpus(1, HELD_WHILE=held))
    run.wait_for("waiting up to 60 s for 79.5 GiB of the last attempt's GPU memory")
    held.unlink()
    assert run.code == 0 and "gpu-memory-held" not in run.stderr
