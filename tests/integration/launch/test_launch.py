"""The command line, finding the interpreter, and what is refused before any rank starts."""

import json
import os
import re
import socket

import pytest
from preflight_support import gpus
from support import ROOT, free_port, torch_python

SHOW_ARGUMENTS = "import sys; print(*sys.argv[1:])"


def test_healthy_job_prints_nothing_of_ours(box):
    box.write("job.py", "import os; os.write(1, os.environ['RANK'].encode() + b'\\n')")
    run = box.run("--nproc", 3, "job.py")
    assert (run.code, sorted(run.stdout.split()), run.stderr) == (0, ["0", "1", "2"], "")
    assert run.report["outcome"] == "succeeded"
    assert [rank["exit_code"] for rank in run.report["ranks"]] == [0, 0, 0]


def test_loglevel_shows_each_step(box):
    run = box.run("--no-python", "true", env={"LOGLEVEL": "INFO"})
    assert "attempt 0: node 0 of 1" in run.stderr


def test_command_word_counts_only_as_the_first_argument(box):
    box.write("doctor", "print('the script')")
    assert box.run("./doctor").stdout == box.run("--nproc=1", "doctor").stdout == "the script\n"


@pytest.mark.parametrize(("version", "flag"), [("1.11", "--local_rank=0"), ("2.1", "--local-rank=0")])
def test_legacy_launch_spells_the_flag_as_the_installed_torch_does(box, version, flag):
    box.write("job.py", SHOW_ARGUMENTS + "; import os; print(os.environ['NCCL_ASYNC_ERROR_HANDLING'])")
    assert box.run("--legacy-launch", "job.py", "a", python=torch_python(version)).stdout == f"{flag} a\n1\n"


@pytest.mark.parametrize(
    ("arguments", "env", "cause", "words"),
    [
        (["jbo.py"], {}, "script-not-found", "'jbo.py' does not exist"),
        (["job.py\r"], {}, "script-not-found", "carriage return"),
        (["\r"], {}, "script-not-found", "Windows line endings"),
        ([" ", "job.py"], {}, "script-not-found", "stray blanks"),
        (["job"], {}, "script-not-found", "put -m before it"),
        (["--no-python", "./job.py"], {}, "script-not-found", "not an executable"),
        (["job.py"], {"PATH": "/nonexistent"}, "launch-failed", "neither python nor python3"),
        (["job.py"], {"PYTHON_EXEC": "python -O"}, "launch-failed", "PYTHON_EXEC"),
        (["--log-dir=/proc/logs", "--tee=3", "job.py"], {}, "log-dir-unwritable", "/proc/logs"),
        (["--nproc=0", "job.py"], {}, "bad-usage", "1 to 4096 ranks"),
        (["--nproc=lots", "job.py"], {}, "bad-usage", "give a number"),
        (["--logs-specs=mine", "job.py"], {}, "bad-usage", "Python plug-ins"),
        (["--hang-timeout=5", "--progress-pattern=(", "job.py"], {}, "bad-usage", "--progress-pattern"),
    ],
)
def test_certain_failure_is_refused_with_its_cause(box, arguments, env, cause, words):
    box.write("job.py", "print('started')")
    run = box.run(*arguments, env=env)
    assert (run.code, run.stdout, run.report["outcome"], run.cause["id"]) == (1, "", "refused", cause)
    assert words in run.stderr
    assert "\r" not in run.stderr


def test_wrapper_may_find_a_script_that_we_cannot_see(box):
    box.write("elsewhere/job.py", "print('ran')")
    wrapper = box.write("wrapper", '#!/bin/sh\ncd elsewhere && exec python "$@"', executable=True)
    assert box.run("job.py", env={"PYTHON_EXEC": wrapper}).stdout == "ran\n"


def test_busy_port_names_its_holder(box):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        run = box.run("--master-port", holder.getsockname()[1], "--no-python", "true")
    assert (run.code, run.report["outcome"], run.cause["id"]) == (1, "refused", "port-in-use")
    assert f"pid {os.getpid()}" in run.stderr


def test_program_that_cannot_be_executed_is_not_restarted(box):
    box.write("job.sh", "#!/no/such/shell\ntrue", executable=True)
    run = box.run("--max-restarts=3", "--no-python", "./job.sh")
    assert (run.code, run.cause["id"], run.report["attempts"]) == (1, "launch-failed", [])


def test_report_is_last_and_is_saved_in_the_log_folder(box):
    box.write("job.py", "import sys; print('half a line', end='', file=sys.stderr, flush=True); sys.exit(7)")
    run = box.run("--log-dir", box.folder / "logs", "job.py", env={"DDPRUN_REPORT": None})
    [saved] = box.folder.glob("logs/*/ddprun-report.json")
    assert run.code == json.loads(saved.read_text())["exit_code"] == 7
    assert run.stderr.startswith("half a line\n") and run.stderr.endswith(f"report: {saved}\n")


@pytest.mark.parametrize("version", ["1.11", "2.14.1"])
def test_error_file_is_relative_where_torchruns_would_be(box, version):
    box.write(
        "job.py", "import os, tempfile; print(os.environ['TORCHELASTIC_ERROR_FILE'], tempfile.mkdtemp(dir='logs'))"
    )
    ours, pythons = box.run("--log-dir=logs", "job.py", python=torch_python(version)).stdout.split()
    assert os.path.isabs(ours) == os.path.isabs(pythons)


def test_report_that_cannot_be_written_does_not_fail_the_job(box):
    run = box.run("--report=/proc/report.json", "--no-python", "true")
    assert run.code == 0 and "cannot write /proc/report.json" in run.stderr


def test_verdict_reaches_the_termination_log_within_4_kb(box):
    box.write("job.py", "raise ValueError('long ' * 5000)")
    box.run("--termination-log=termination", "job.py")
    text = (box.folder / "termination").read_bytes()
    assert text.startswith(b"error[python-exception]") and len(text) <= 4096


def test_ranks_do_not_see_the_token(box):
    assert "secret" not in box.run("--no-python", "env", env={"DDPRUN_TOKEN": "secret-secret-secret"}).stdout


@pytest.mark.parametrize("example", ["indexed-job.yaml", "kubeflow-job.yaml"])
def test_kubernetes_examples_form_one_job_from_their_arguments_and_variables(box, example):
    text = (ROOT / "docs/examples" / example).read_text()
    words = re.search(r"(?:args|command): \[(?:ddprun, )?(.*)\]", text)[1].replace("train-0.train", "localhost")
    box.write("main.py", "import os; print(os.environ['RANK'], os.environ['WORLD_SIZE'])")
    env = gpus(2) | {"PET_MASTER_PORT": free_port()}
    if "kubeflow" in example:
        env |= {"PET_NNODES": 2, "PET_NPROC_PER_NODE": "gpu", "PET_MASTER_ADDR": "localhost"}
    pods = [box.start(*words.split(", "), env=env | {"PET_NODE_RANK": node}) for node in (0, 1)]
    assert [(pod.code, sorted(pod.stdout.splitlines())) for pod in pods] == [(0, ["0 4", "1 4"]), (0, ["2 4", "3 4"])]
