"""Stopping a job must cost no checkpoint that could have been finished."""

import os
import signal

import pytest
from support import free_port, need_namespaces, torch_python, wait_until

SAVES_WITH_LOADER = """
    import os, signal, sys, time, torch
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield torch.ones(1)
    if __name__ == "__main__":
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
        batches = iter(torch.utils.data.DataLoader(Endless(), num_workers=1))
        next(batches)
        print("under way")
        while not asked:
            next(batches)
        for _ in range(200):
            next(batches)
        open("saved", "w").close()
"""
SAVES_WITH_POOL = """
    import concurrent.futures, multiprocessing, os, signal, sys, time
    def write(name):
        time.sleep(0.5)
        open(name, "w").close()
    if __name__ == "__main__":
        if os.environ["RANK"] == "1":
            while not os.path.exists("fail"):
                time.sleep(0.01)
            sys.exit(3)
        context = multiprocessing.get_context(sys.argv[1])
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            pool.submit(int).result()
            asked = []
            signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
            print("under way", flush=True)
            while not asked:
                time.sleep(0.01)
            pool.submit(write, "saved").result()
            print("has saved", flush=True)
"""
SAVES = """
    import signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(open("saved", "w").close()))
    print("under way", flush=True)
    time.sleep(600)
"""
COPIES = "echo 1; until [ -e go ]; do sleep 0.05; done; echo 2"


def stop_when_under_way(run):
    run.wait_for("under way")
    run.process.terminate()
    assert run.code == 128 + signal.SIGTERM


def test_rank_saves_before_its_loader_workers_are_touched(box):
    box.write("job.py", SAVES_WITH_LOADER)
    stop_when_under_way(box.start("job.py", python=torch_python()))
    assert (box.folder / "saved").exists() and not box.processes()


@pytest.mark.parametrize(
    ("method", "flags"), [("fork", []), ("spawn", []), ("forkserver", []), ("fork", ["--preload=json"])]
)
def test_rank_saves_through_its_pool_when_another_rank_fails(box, method, flags):
    box.write("job.py", SAVES_WITH_POOL)
    run = box.start("--nproc=2", *flags, "job.py", method)
    run.wait_for("under way")
    box.write("fail", "")
    assert run.code == 3 and (box.folder / "saved").exists()


@pytest.mark.parametrize("script", ["python job.py fork; exit", "python job.py fork | tee log | cat"])
def test_program_behind_a_shell_keeps_its_pool_and_the_readers_of_its_output(box, script):
    box.write("job.py", SAVES_WITH_POOL)
    run = box.start("--no-python", "sh", "-c", script)
    stop_when_under_way(run)
    assert "has saved" in run.stdout


@pytest.mark.parametrize(
    "wrapper",
    [
        "os.system('trap : TERM; python job.py; exit')",
        "child = subprocess.Popen('python job.py; exit', shell=True, stdout=-1); [print(x) for x in child.stdout]",
        "child = multiprocessing.Process(target=runpy.run_path, args=['job.py']); child.start(); child.join()",
        "child = multiprocessing.Process(target=runpy.run_path, args=['job.py']); child.start(); child.join(600)",
    ],
)
def test_signal_reaches_a_program_behind_a_python_wrapper_that_passes_nothing_on(box, wrapper):
    box.write("job.py", SAVES)
    deaf = "import multiprocessing, os, runpy, signal, subprocess; signal.signal(signal.SIGTERM, lambda *_: None)"
    box.write("wrapper.py", f"{deaf}\nmultiprocessing.set_start_method('fork')\n{wrapper}")
    stop_when_under_way(box.start("wrapper.py"))
    assert (box.folder / "saved").exists()


@pytest.mark.parametrize("owner", ["fails", "is stopped", "has succeeded on another node"])
def test_copy_that_a_rank_started_may_finish(box, owner):
    box.write(
        "job.py",
        f"""
        import os, subprocess, sys, time
        if os.environ["RANK"] == "0":
            subprocess.Popen("exec >copy.ckpt; {COPIES}", shell=True)
        while not os.path.exists("copy.ckpt"):
            time.sleep(0.01)
        if os.environ["RANK"] == "0" and sys.argv[1] != "fails":
            sys.exit(time.sleep(600) if sys.argv[1] == "is stopped" else 0)
        sys.exit(3)
        """,
    )
    if "node" in owner:
        flags = ("--nnodes=2", f"--master-port={free_port()}")
        run, _ = (box.start(*flags, f"--node-rank={node}", "job.py", owner) for node in (0, 1))
    else:
        run = box.start("--nproc=2", "job.py", owner)
    run.wait_for(f"to finish with {box.folder}/copy.ckpt")
    box.write("go", "")
    assert run.code == 3 and (box.folder / "copy.ckpt").read_text() == "1\n2\n"
    assert "killing" not in run.stderr


def test_worker_that_is_writing_may_finish_and_an_idle_one_holds_nothing_up(box):
    box.write(
        "job.py",
        """
        import os, time
        log = open("train.log", "w")
        if os.fork() == 0:
            os.read(os.pipe()[0], 1)
        if os.fork() == 0:
            time.sleep(600)
        if os.fork() == 0:
            with open("copy.ckpt", "w") as copy:
                for part in range(20):
                    print(part, file=copy, flush=True)
                    time.sleep(0.1)
            os._exit(0)
        while not os.path.exists("copy.ckpt"):
            time.sleep(0.01)
        os._exit(3)
        """,
    )
    run = box.run("--shutdown-timeout=600", "job.py")
    assert run.code == 3 and len((box.folder / "copy.ckpt").read_text().split()) == 20


def test_rank_that_leaves_a_pool_with_a_long_task_still_runs_its_clean_up(box):
    box.write(
        "job.py",
        """
        import concurrent.futures, multiprocessing, signal, sys, time
        try:
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                task = pool.submit(time.sleep, 600)
                signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
                print("under way", flush=True)
                task.result()
        finally:
            open("saved", "w").close()
        """,
    )
    stop_when_under_way(box.start("--shutdown-timeout=10", "job.py"))
    assert (box.folder / "saved").exists()


def test_taking_a_stack_without_py_spy_costs_no_checkpoint(box):
    box.write("job.py", SAVES)
    run = box.run(
        "--hang-timeout=2", "job.py", python=torch_python(), env={"PYTHON_EXEC": torch_python(), "PATH": "/bin"}
    )
    assert run.cause["id"] == "hang" and "job.py:4" in run.said and (box.folder / "saved").exists()


def test_what_is_killed_is_named(box):
    script = f"(exec >copy.ckpt; {COPIES}) & sleep 600 & until [ -s copy.ckpt ]; do sleep 0.01; done; exit 3"
    run = box.run("--shutdown-timeout=3", "--no-python", "sh", "-c", script)
    assert "ending what the ranks left running: sleep (pid" in run.stderr
    assert "killing sh (pid" in run.stderr and f"not done with {box.folder}/copy.ckpt" in run.stderr
    wait_until(lambda: not box.processes(), "every process to end")


def test_rank_that_is_killed_is_named(box):
    run = box.start("--shutdown-timeout=1", "--no-python", "sh", "-c", "trap '' TERM; echo under way; sleep 600")
    stop_when_under_way(run)
    assert "killing rank 0, which did not stop" in run.stderr


def test_output_that_cannot_be_written_is_announced_once_and_kept_in_the_report(box):
    with open("/dev/full", "wb") as full:
        run = box.run("--no-python", "seq", 100_000, stdout=full)
    assert run.code == 0 and run.stderr.count("warning[output-lost]") == 1
    assert "standard output: No space left on device" in run.stderr
    assert [finding["id"] for finding in run.report["findings"]] == ["output-lost"]


def test_gap_in_a_log_is_marked_when_its_disk_has_room_again(box):
    need_namespaces()
    (box.folder / "disk").mkdir()
    job = "seq 100000; until [ -e go ]; do sleep 0.01; done; echo last"
    script = "mount -t tmpfs -o size=64k none disk; head -c 32768 /dev/zero >disk/filler"
    script += '; "$@" >>disk/log 2>&1; cp disk/log .'
    run = box.start("--no-python", "sh", "-c", job, prefix=("unshare", "--mount", "sh", "-c", script, "sh"))
    disk = f"/proc/{run.pid}/cwd/disk"
    wait_until(lambda: os.path.exists(f"{disk}/log") and os.statvfs(disk).f_bavail == 0, "the disk to fill")
    box.wait_until_idle()
    os.unlink(f"{disk}/filler")
    box.write("go", "")
    assert run.code == 0
    assert "ddprun: output was lost here: No space left on device\n" in (box.folder / "log").read_text()
