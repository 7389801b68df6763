"""What led up to a failure: leaks, standstills, a loss that diverges, and pauses that are no hang."""

import os
import pty
import re
import signal
import termios

import pytest
from preflight_support import gpus
from support import free_port, need, need_namespaces, wait_until

LOSSES = """
    import os, sys, time
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        for step, loss in enumerate(["0.7"] * 10 + ["nan"] * int(sys.argv[1]) + ["0.6"] * int(sys.argv[2])):
            print({"loss": float(loss), "step": step}, flush=True)
            time.sleep(0.01)
        while sys.argv[3:] and not os.path.exists("go"):
            time.sleep(0.02)
"""


def warnings(run):
    return [finding["id"] for finding in run.report["findings"] if finding["severity"] == "warning"]


@pytest.mark.parametrize(("counts", "expected"), [(("40", "0"), ["diverged"]), (("1", "40"), [])])
def test_loss_is_announced_once_if_it_stays_nan(box, counts, expected):
    box.write("train.py", LOSSES)
    run = box.run("--nproc=2", "train.py", *counts)
    assert (run.code, warnings(run)) == (0, expected)


def test_loss_is_heard_in_a_file_that_the_console_does_not_show(box):
    box.write("train.py", LOSSES)
    run = box.start("--redirects=3", "train.py", "20", "0", "wait")
    run.wait_for("warning[diverged]")
    box.write("go", "")
    assert run.code == 0


@pytest.mark.parametrize(("flag", "cause"), [("--fail-on-nan", "diverged"), ("--fail-pattern=: nan,", "fail-pattern")])
def test_output_ends_the_attempt_on_request_and_a_restart_follows(box, flag, cause):
    box.write("train.py", LOSSES)
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--max-restarts=1", "--redirects=3", flag, "train.py"]
    runs = [box.start(f"--node-rank={node}", *flags, str(20 * node), "0", "wait") for node in (0, 1)]
    assert [(run.code, run.report["attempts"][0]["id"]) for run in runs] == [(0, cause)] * 2


def test_bad_fail_pattern_is_refused(box):
    run = box.run("--fail-pattern=(", "--no-python", "true")
    assert run.code != 0 and "--fail-pattern" in run.stderr


def test_leak_shows_in_the_verdict(box):
    script = """
        import os, time
        kept = []
        for _ in range(40):
            kept.append(b"x" * (5 << 20) if os.environ["RANK"] == "1" else None)
            time.sleep(0.1)
        os.kill(os.getpid(), 9) if os.environ["RANK"] == "1" else time.sleep(600)
    """
    box.write("train.py", script)
    run = box.run("--nproc=2", "train.py")
    assert run.cause["rank"] == 1 and re.search(r"rank 1 grew from [\d.]+ MiB to [12]\d\d MiB", run.said)


def leak(box, setup, each_step, code=1, **options):
    script = f"""
        import itertools, os, resource, time
        {setup}
        kept = []
        for step in itertools.count():
            kept.append({each_step})
            print("step", step, flush=True)
            time.sleep(0.1 if not os.path.exists("hurry") else 0.02)
    """
    box.write("train.py", script)
    run = box.start("--watch=2", "train.py", **options)
    run.wait_for("warning[running-out]")
    box.write("hurry", "")
    assert run.code == code and warnings(run).count("running-out") == 1
    return run


def test_descriptors_that_run_out_are_foretold_with_the_ranks_own_limit(box):
    run = leak(box, "resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))", "open('/dev/null')")
    assert "the limit of 150 (ulimit -n)" in run.stderr
    assert run.cause["id"] == "fd-limit" and "the open files of rank 0 grew" in run.said


@pytest.mark.slow
def test_disk_that_fills_is_foretold(box):
    need_namespaces()
    mount = (
        'mkdir small; mount -t tmpfs -o size=15m none small; cp train.py small; cd small; ln -s ../hurry .; exec "$@"'
    )
    each_step = "open(str(step), 'wb', buffering=0).write(bytes(100 << 10)) and None"
    run = leak(box, "", each_step, prefix=["unshare", "--mount", "sh", "-ec", mount, "-"])
    assert "its 15 MiB are full" in run.stderr and run.cause["id"] == "disk-full" and "small grew" in run.said


@pytest.mark.slow
def test_memory_that_will_reach_the_cgroups_limit_is_foretold(box, limited):
    prefix = limited("memory", ("memory.limit_in_bytes", "memory.max"), 200 << 20)
    run = leak(box, "", "b'x' * (1 << 20)", code=137, prefix=prefix)
    assert "the limit of 200 MiB (the cgroup's)" in run.stderr
    assert run.cause["id"] == "host-oom" and "rank 0 grew" in run.said and "that limit is the cgroup's" in run.said


def test_gpu_memory_shows_when_a_rank_runs_out_of_it(box):
    script = """
        import time
        time.sleep(2.5)
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    """
    box.write("train.py", script)
    env = gpus(1, libraries=["nvml"], PID=1, USED_MIB=1024)
    run = box.run("--watch=0.5", "--preflight=off", "train.py", env=env)
    assert run.cause["id"] == "cuda-oom" and "the GPU of rank 0 stood at 1 GiB" in run.said


def test_ulimit_is_named_where_it_is_the_limit(box):
    box.write("train.py", "bytearray(2 << 30)")
    run = box.run("train.py", prefix=["sh", "-c", 'ulimit -d 1048576; exec "$@"', "-"])
    assert run.cause["id"] == "host-oom" and "`ulimit -d` limits each process to 1 GiB" in run.said
    assert [fix for fix in run.cause["fixes"] if "ulimit" not in fix] == []


def test_job_that_stalled_before_it_was_stopped_shows_its_last_step_and_its_stack(box):
    script = """
        import os, time
        def next_batch():
            time.sleep(5)
            os.kill(os.getppid(), 15)
            os.kill(os.getpid(), 15)  # as a scheduler signals both
        for step in range(5):
            print("step", step, flush=True)
        next_batch()
    """
    box.write("train.py", script)
    run = box.run("--watch=1", "train.py")
    assert run.code == 143 and '"step 4"' in run.said and "next_batch" in run.said
    assert "it had stalled" in run.cause["fixes"][0]


def test_debuggers_prompt_stops_the_clock_until_the_rank_goes_on(box):
    box.write("train.py", "import time\nbreakpoint()\nopen('went-on', 'w')\ntime.sleep(600)")
    run = box.start("--hang-timeout=2", "train.py", prefix=["sh", "-c", '(sleep 5; echo continue) | "$@"', "-"])
    assert (run.code, run.cause["id"]) == (1, "hang") and (box.folder / "went-on").exists()


def test_terminal_gets_its_mode_back_from_a_rank_that_was_killed(box):
    master, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    run = box.start("--no-python", "sh", "-c", "stty raw -echo; exec sleep 600", stdin=terminal)
    wait_until(lambda: termios.tcgetattr(terminal) != before, "the rank to change the mode")
    run.process.send_signal(signal.SIGTERM)
    assert run.code == 143 and termios.tcgetattr(terminal) == before
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize("flags", [[], ["--progress-pattern=^step"]])
def test_start_up_gets_longer_than_a_step(box, flags):
    script = "echo loading; sleep 2.5; for i in 1 2 3; do echo step $i; done; sleep 600"
    run = box.run("--hang-timeout=1", "--startup-timeout=1h", *flags, "--no-python", "sh", "-c", script)
    assert run.cause["id"] == "hang" and "step 3" in run.stdout and "never matched" not in run.said


@pytest.mark.slow
def test_compiler_at_work_is_progress(box):
    need("g++")
    box.write("slow.cpp", "constexpr long spin() { for (;;) {} }\nconstexpr long value = spin();")
    limits = "-fconstexpr-loop-limit=2147483647 -fconstexpr-ops-limit=1000000000000"
    run = box.run("--hang-timeout=2", "--no-python", "sh", "-c", f"timeout 5 g++ {limits} -c slow.cpp; test $? = 124")
    assert run.code == 0


def test_progress_pattern_that_never_matched_is_named(box):
    script = "while sleep 0.1; do echo '5%|##'; done"
    run = box.run("--hang-timeout=2", r"--progress-pattern=step \d+", "--no-python", "sh", "-c", script)
    assert "--progress-pattern never matched" in run.cause["summary"] and "as in: 5%|##" in run.said
    assert run.cause["confidence"] == "likely"


def test_a_rank_that_reports_only_its_bad_batches_has_not_diverged(box):
    script = """
        import os, time
        for step in range(15):
            print(f"step {step} loss: 0.{99 - step}", flush=True)
            time.sleep(0.03)
            os.write(2, b"step %d: loss=nan\\n" % step)
            time.sleep(0.03)
    """
    box.write("job.py", script)
    assert box.run("--fail-on-nan", "job.py").code == 0
