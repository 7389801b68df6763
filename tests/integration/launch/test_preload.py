"""A rank forked by --preload behaves as one started cold."""

import json
import os
import signal

import pytest
from support import BUILD, ROOT, torch_python, wait_until

DESCRIBE = """
    import atexit, ctypes, json, os, signal, sys
    import helper
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    unique = ("DDPRUN_", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
    facts = {
        "environment": {name: value for name, value in os.environ.items() if not name.startswith(unique)},
        "from C": getenv(b"RANK").decode(),
        "argv": [sys.argv, sys.orig_argv],
        "path": sys.path,
        "main": [__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__,
                 sorted(globals()), sys.modules["__main__"].__dict__ is globals()],
        "streams": [sys.stdout.write_through, sys.stdout.fileno(), sorted(os.listdir("/proc/self/fd"))],
        "leads a session": os.getsid(0) == os.getpid(),
        "parent": open(f"/proc/{os.getppid()}/comm").read(),
        "signals": [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "SigCgt"))],
    }
    atexit.register(lambda: os.write(1, json.dumps(facts).encode() + b"\\n"))
"""


def count_imports(box, body=""):
    box.write("helper.py", f"open('imports', 'a').write('x')\n{body}")
    return lambda: len((box.folder / "imports").read_text())


@pytest.mark.parametrize("entry", [["job.py"], ["-m", "job"]])
def test_forked_rank_is_like_a_cold_one(box, entry):
    imports = count_imports(box)
    box.write("job.py", DESCRIBE)

    def describe(*flags):
        run = box.run("--nproc=2", *flags, *entry, "cuda:${local_rank}", "é")
        assert (run.code, run.stderr) == (0, "")
        return sorted(map(json.loads, run.stdout.splitlines()), key=lambda facts: facts["from C"])

    forked = describe("--preload=helper")
    assert imports() == 1
    assert forked == describe()


@pytest.mark.parametrize(
    "ending", ["raise SystemExit(7)", "raise SystemExit('why')", "1 / 0", "def broken(:", "raise KeyboardInterrupt"]
)
def test_status_and_traceback_are_those_of_a_cold_rank(box, ending):
    box.write("job.py", ending)
    cold, forked = (box.run(*flags, "job.py") for flags in ([], ["--preload=json"]))
    assert forked.code == cold.code != 0
    assert forked.stderr.split("report: ")[0] == cold.stderr.split("report: ")[0]


def test_one_import_serves_every_attempt_and_crashes_are_captured(box):
    imports = count_imports(box)
    box.write(
        "job.py", "import ctypes, helper, os, time\nos.environ['RANK'] == '1' and ctypes.string_at(0)\ntime.sleep(600)"
    )
    run = box.run("--nproc=2", "--max-restarts=2", "--preload=helper", "job.py")
    assert (run.code, run.cause["rank"], run.cause["confidence"], imports()) == (139, 1, "confirmed", 1)
    wait_until(lambda: not box.processes(), "the preloading process to end")


SEEDS = """
    import os, random, numpy, torch
    os.write(1, f"{random.random()} {numpy.random.rand()} {torch.rand(1).item()} {torch.initial_seed()}\\n".encode())
"""


@pytest.mark.parametrize("version", ["2.14.1", "1.11"])
def test_ranks_do_not_share_random_state(box, version):
    box.write("job.py", SEEDS)
    run = box.run("--nproc=3", "--preload=torch,numpy.random", "job.py", python=torch_python(version))
    assert (len(set(run.stdout.split())), run.stderr) == (12, "")


def test_seeds_that_an_import_chose_are_kept(box):
    box.write("seeded.py", "import random, numpy, torch\nrandom.seed(1); numpy.random.seed(2); torch.manual_seed(3)")
    box.write("job.py", "    import seeded" + SEEDS)
    cold = box.run("job.py", python=torch_python()).stdout
    assert box.run("--nproc=2", "--preload=seeded", "job.py", python=torch_python()).stdout == 2 * cold


def test_seeded_training_gives_the_same_falling_losses(box):
    script = ROOT / "docs/examples/main.py"
    cold, forked = (box.run("--nproc=3", *flags, script, python=torch_python()) for flags in ([], ["--preload=torch"]))
    losses = [float(line.split()[-1]) for line in cold.stdout.splitlines() if "loss" in line]
    assert losses[-1] < losses[0] / 5
    assert (forked.code, forked.stdout) == (0, cold.stdout) and "cold" not in forked.stderr


def test_loader_workers_and_spawn_work(box):
    box.write(
        "job.py",
        """
        import torch, torch.multiprocessing as mp
        def child(index):
            print("spawned")
        if __name__ == "__main__":
            print(sum(torch.utils.data.DataLoader(range(5), num_workers=2)).item())
            mp.spawn(child)
        """,
    )
    run = box.run("--preload=torch", "job.py", python=torch_python())
    assert run.stdout.split() == ["10", "spawned"] and "cold" not in run.stderr


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()", "threads"),
        ("import _thread, time; _thread.start_new_thread(time.sleep, (600,))", "threads"),
        ("import signal; signal.raise_signal(9)", "died"),
        ("import os; rank = int(os.environ.get('RANK', 0))", "reads RANK"),
        ("import absent_module", "ModuleNotFoundError"),
    ],
)
def test_unsafe_or_failed_import_is_said_and_ranks_start_cold(box, module, reason):
    box.write("risky.py", module)
    box.write("job.py", "import sys; print('risky' in sys.modules)")
    run = box.run("--nproc=2", "--preload=risky", "job.py", env={"RANK": 7})
    assert (run.code, run.stdout.split()) == (0, ["False", "False"])
    assert reason in run.stderr and run.stderr.count("cold") == 1


def test_wrapper_around_python_still_runs_for_each_rank(box):
    wrapper = box.write("wrapper", '#!/bin/sh\nDEVICE=$LOCAL_RANK exec python "$@"', executable=True)
    box.write("job.py", "import os; os.write(1, os.environb[b'DEVICE'])")
    assert sorted(box.run("--nproc=2", "--preload=json", "job.py", env={"PYTHON_EXEC": wrapper}).stdout) == ["0", "1"]


def test_jobs_own_module_may_have_a_standard_modules_name(box):
    box.write("random.py", "mine = True")
    box.write("job.py", "import random; print(random.mine)")
    assert box.run("--preload=json", "job.py").stdout == "True\n"


def test_job_outlives_the_preloading_process(box):
    count_imports(box, "import os; open('server', 'w').write(os.readlink('/proc/self'))")
    box.write(
        "job.py",
        """
        import os, sys, time
        print("helper" in sys.modules)
        while not os.path.exists("go"):
            time.sleep(0.01)
        sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
        """,
    )
    run = box.start("--max-restarts=1", "--preload=helper", "job.py")
    run.wait_for("True")
    server = int((box.folder / "server").read_text())
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{server}"), "the process to be reaped")
    box.write("go", "")
    assert (run.code, run.stdout.split()) == (0, ["True", "False"]) and "died" in run.stderr


@pytest.mark.parametrize(("init_status", "forked"), [(0, "False"), (3, "True")])
def test_import_that_initialises_cuda_makes_ranks_start_cold(box, init_status, forked):
    """A driver that is only loaded answers "not initialised" (3), and is safe to fork."""
    box.write("kernels.py", "import ctypes; ctypes.CDLL('libcuda.so.1')")
    box.write("job.py", "import sys; print('kernels' in sys.modules)")
    env = {"LD_LIBRARY_PATH": BUILD / "standins/cuda", "STANDIN_cuDeviceGetCount": init_status}
    run = box.run("--preflight=off", "--preload=kernels", "job.py", env=env)
    assert (run.stdout, "initialised CUDA" in run.stderr) == (f"{forked}\n", init_status == 0)
