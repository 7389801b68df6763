"""DDPRUN_REPLACE_TORCHRUN, with the wheel installed beside the real torch."""

import fcntl
import json
import os
import signal

import pytest
from support import ROOT, free_port, torch_python, wait_until
from wheels import copy_command, environment_over, frameworks_python, install, wheel_of_the_build

ON = {"DDPRUN_REPLACE_TORCHRUN": "1"}
HANDED_BACK = "ddprun: torch's own launcher takes this job: "
RANK = """
    import json, os, sys
    seen = {"argv": sys.argv[1:], "python": sys.executable, **os.environ}
    with open(f"rank{os.environ['RANK']}.json", "w") as file:
        json.dump(seen, file)
"""
WAITS = """
    import signal, sys, time
    signal.signal(signal.SIGUSR1, lambda *_: print("got USR1"))
    print("ready")
    time.sleep(600)
"""


@pytest.fixture(scope="session")
def pythons(tmp_path_factory):
    """Each environment is made once for all workers."""
    temporary = tmp_path_factory.getbasetemp()
    shared = temporary.parent if "PYTEST_XDIST_WORKER" in os.environ else temporary

    def python_with(version):
        base, folder = torch_python(version), shared / f"with-wheel-{version}"
        with open(shared / "wheel.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "bin/torchrun").exists():
                python = environment_over(base, folder)
                install(wheel_of_the_build(tmp_path_factory.mktemp("wheel")), python, "--no-deps")
                copy_command(base.with_name("torchrun"), python)
        return folder / "bin/python"

    return python_with


@pytest.fixture
def python(pythons):
    return pythons("2.14.1")


def seen_by(box, rank=0):
    return json.loads((box.folder / f"rank{rank}.json").read_text())


def check_commands_become_ddprun(box, python):
    box.write("status", RANK)  # a script's name, although ddprun has such a command
    for program, *start in ([python.with_name("torchrun")], [python, "-m", "torch.distributed.run"]):
        flags = {"PET_NPROC_PER_NODE": 2, "PYTHONPROFILEIMPORTTIME": 1}
        run = box.run(*start, "status", "--lr", "0.1", program=program, env=ON | flags)
        assert (run.code, run.report["outcome"], len(run.report["ranks"])) == (0, "succeeded", 2)
        assert "torch._C" not in run.stderr
        seen = seen_by(box, 1)
        assert (seen["argv"], seen["python"]) == (["--lr", "0.1"], str(python)) and "PYTHON_EXEC" not in seen


def test_torchrun_and_its_module_become_ddprun_without_importing_torch(box, python):
    check_commands_become_ddprun(box, python)


def test_torchrun_takes_our_flags_and_gives_our_verdict(box, python):
    box.write("job.py", "import ctypes; ctypes.string_at(0)")
    run = box.run("--nproc", 1, "--hang-timeout", 600, "job.py", program=python.with_name("torchrun"), env=ON)
    assert run.code == 139 and "error[segfault]" in run.stderr


@pytest.mark.parametrize("value", [None, "", "0"])
def test_python_loads_nothing_of_ours_unless_it_is_on(box, python, value):
    code = "import sys; print([name for name in sys.modules if 'ddprun' in name], len(sys.meta_path))"
    run = box.run("-c", code, program=python, env={"DDPRUN_REPLACE_TORCHRUN": value})
    assert run.stdout == box.run("-S", "-c", code, program=python).stdout and run.stdout.startswith("[] ")


def check_a_program_runs_several_jobs(box, python):
    box.write("rank.py", RANK)
    box.write("fails.py", "import os\nif os.environ['RANK'] == '1': os.abort()")
    box.write(
        "launch.py",
        """
        import os, shutil
        from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
        from torch.distributed.run import get_args_parser, main, run

        os.environ["SET_LATE"] = "yes"
        args = get_args_parser().parse_args(["rank.py"])
        args.nproc_per_node, args.role, args.training_script_args = 2, "-a b", ["--", "--x=y z", ""]
        run(args)
        try:
            main(["--nproc_per_node=2", "fails.py"])
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            print("caught", rank, failure.local_rank, failure.exitcode, error)
        try:
            main(["missing.py"])
        except RuntimeError as error:
            print("caught", error)
        main(["--no_python", "sh", "-c", "exit 7"])
        """,
    )
    run = box.run("launch.py", program=python, env=ON)
    seen = seen_by(box, 1)
    assert (seen["argv"], seen["ROLE_NAME"], seen["SET_LATE"]) == (["--", "--x=y z", ""], "-a b", "yes")
    assert "caught 1 1 -6 abort: rank 1" in run.stdout and "caught script-not-found: " in run.stdout
    assert run.code == 7 and run.stderr.splitlines()[-1].startswith("report: ")


def test_a_program_runs_several_jobs_and_catches_torch_s_exceptions(box, python):
    check_a_program_runs_several_jobs(box, python)


def test_a_call_that_needs_a_plug_in_goes_to_torch_with_one_line(box, python):
    box.write("rank.py", RANK)
    box.write("logs-1.dist-info/METADATA", "Name: logs\nVersion: 1\n")
    entry = "[torchrun.logs_specs]\nmine = torch.distributed.elastic.multiprocessing:DefaultLogsSpecs\n"
    box.write("logs-1.dist-info/entry_points.txt", entry)
    run = box.run("-m", "torch.distributed.run", "--logs-specs=mine", "rank.py", program=python, env=ON)
    assert run.code == 0 and seen_by(box)["RANK"] == "0" and not list(box.folder.glob("run*.json"))
    assert run.stderr.count(HANDED_BACK) == 1 and HANDED_BACK + "--logs-specs 'mine'" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.11", "2.1", "2.8.0"])
def test_older_releases(box, pythons, version):
    check_commands_become_ddprun(box, pythons(version))
    check_a_program_runs_several_jobs(box, pythons(version))


@pytest.mark.slow
def test_a_program_s_unserved_calls_each_go_to_torch_with_one_line(box, python):
    box.write("rank.py", RANK)
    box.write(
        "launch.py",
        """
        import os
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch
        from torch.distributed.run import main

        if __name__ == "__main__":
            main(["--run-path", "rank.py"])
            config = LaunchConfig(1, 1, 1, rdzv_backend="c10d", rdzv_endpoint="localhost:0", start_method="fork")
            print(elastic_launch(config, abs)(-3))
            os.environ["DDPRUN_REPLACE_TORCHRUN"] = "yes"
            main(["rank.py"])
            os.environ["DDPRUN_REPLACE_TORCHRUN"] = "0"
            main(["rank.py"])
        """,
    )
    run = box.run("launch.py", program=python, env=ON)
    reasons = [line.removeprefix(HANDED_BACK) for line in run.stderr.splitlines() if line.startswith(HANDED_BACK)]
    assert (run.code, run.stdout) == (0, "{0: 3}\n") and not list(box.folder.glob("run*.json"))
    assert all(word in reason for word, reason in zip(["--run-path", "elastic_launch", "'yes'"], reasons, strict=True))


@pytest.mark.slow
def test_without_the_variable_torchrun_is_torch_s(box, python):
    box.write("job.py", "raise SystemExit(3)")
    run = box.run("job.py", program=python.with_name("torchrun"))
    assert run.code == 1 and "ChildFailedError" in run.stderr and "ddprun:" not in run.stderr


@pytest.mark.slow
def test_the_legacy_launcher_passes_the_local_rank(box, python):
    box.write("rank.py", RANK)
    run = box.run("-m", "torch.distributed.launch", "--nproc-per-node=2", "rank.py", program=python, env=ON)
    assert run.report["outcome"] == "succeeded" and seen_by(box, 1)["argv"] == ["--local-rank=1"]


@pytest.mark.slow
def test_a_wrapper_named_torchrun_and_runpy_go_on_after_the_job(box, python):
    box.write("rank.py", RANK)
    box.write(
        "torchrun", "import runpy\nrunpy.run_module('torch.distributed.run', run_name='__main__')\nprint('after')"
    )
    run = box.run("torchrun", "rank.py", program=python, env=ON)
    assert (run.report["outcome"], run.stdout) == ("succeeded", "after\n")


def start_a_program_s_job(box, python):
    box.write("job.py", WAITS)
    run = box.start("-c", "from torch.distributed.run import main; main(['job.py'])", program=python, env=ON)
    run.wait_for("ready")
    return run


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_program_s_signals_reach_the_job(box, python, number):
    run = start_a_program_s_job(box, python)
    os.kill(run.pid, signal.SIGUSR1)
    run.wait_for("got USR1")
    os.kill(run.pid, number)
    assert (run.code, run.report["outcome"]) == (128 + number, "interrupted") and "SignalException" not in run.stderr


@pytest.mark.slow
def test_the_job_ends_with_a_killed_program(box, python):
    run = start_a_program_s_job(box, python)
    run.process.kill()
    wait_until(lambda: not box.processes(), "the job to end")
    assert run.report["outcome"] == "interrupted"


@pytest.mark.frameworks
@pytest.mark.parametrize("meeting", [["--same_network"], ["--rdzv_backend=c10d"]], ids=["static", "c10d"])
def test_accelerate_launch_on_two_machines(box, meeting):
    python = environment_over(frameworks_python(), box.folder / "env")
    install(wheel_of_the_build(box.folder), python, "--no-deps")
    command = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--num_machines=2", *meeting]
    command += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    script = ROOT / "tests/integration/launch/frameworks/with_accelerate.py"
    runs = [box.start(*command, "--machine_rank=0", script, program=python, env=ON | {"LOGLEVEL": "INFO"})]
    runs[0].wait_for("ddprun ")  # accelerate refuses to go on if the other has taken the port
    runs.append(box.start(*command, "--machine_rank=1", script, program=python, env=ON))
    assert [(run.code, len(run.report["ranks"])) for run in runs] == [(0, 2), (0, 2)], runs[0].stderr
    assert json.loads((box.folder / "result.json").read_text())["world"] == 2
