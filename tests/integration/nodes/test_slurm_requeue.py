"""The time limit and preemption on a real Slurm cluster."""

import json
import re
import time

import pytest
from support import CACHE, ROOT, wait_until
from test_slurm import cluster as cluster
from test_slurm import login as login

EXAMPLES = ROOT / "docs" / "examples"
FRAMEWORKS = CACHE / "frameworks/bin/python"
RANK = """
    import os, signal, sys, time
    def on_signal(number, _):
        os.write(1, f"got {{signal.Signals(number).name}}\\n".encode())
        {}
    for name in {}:
        signal.signal(getattr(signal, name), on_signal)
    os.write(1, b"up\\n")
    time.sleep(600)
"""
# The tests' Slurm has a limit of one minute at least, and the ranks are warned 58 s before it.
LAUNCH = "ddprun --requeue 58 --max-restarts 2 main.py"


def submit(login, handler, signals, *options, command=f"srun {LAUNCH}"):
    login.box.write("main.py", RANK.format(handler, signals))
    return login.submit(*options, "--wrap", f"unset DDPRUN_REPORT; {command}")


def cause_of(login, job):
    job.wait_for("report: ")
    (path,) = login.box.folder.glob("ddprun-report-*.json")
    assert job.output.count("error[") == 1 and f"report: {path}" in job.output, job.output
    cause = json.loads(path.read_text())["root_cause"]
    return cause["id"], cause["detail"]


def field(login, job, name):
    return re.search(rf" {name}=(\S+)", login.call("scontrol", "-o", "show", "job", job.id))[1]


def test_ranks_are_warned_and_the_job_is_requeued_once(login):
    job = submit(login, "sys.exit(0)", ["SIGUSR1", "SIGTERM"], "-N2", "--ntasks-per-node=2", "-t1")
    assert cause_of(login, job) == ("scheduler-time-limit", "requeued")
    assert job.output.count("got SIGUSR1") == 4 and field(login, job, "Restarts") == "1"


@pytest.mark.slow
def test_without_srun_a_program_behind_a_shell_gets_the_signal_that_it_handles(login):
    command = "ddprun --requeue 58 --no-python sh -c 'python3 main.py; exit $?'"
    job = submit(login, "sys.exit(99)", ["SIGTERM"], "-N1", "-t1", command=command)
    assert cause_of(login, job) == ("scheduler-time-limit", "requeued")


@pytest.mark.slow
def test_a_job_that_fails_while_saving_is_neither_restarted_nor_requeued(login):
    job = submit(login, "raise OSError('bad disk')", ["SIGUSR1"], "-N2", "-t1")
    assert cause_of(login, job)[0] == "python-exception"
    assert job.output.count("up\n") == 2 and field(login, job, "Restarts") == "0"


@pytest.mark.slow
def test_a_job_that_is_cancelled_while_saving_stays_cancelled(login):
    job = submit(login, "number == signal.SIGTERM and sys.exit(0)", ["SIGUSR1", "SIGTERM"], "-N2", "-t1")
    job.wait_for("got SIGUSR1", count=2)
    login.call("scancel", job.id)
    assert cause_of(login, job)[0] == "killed-externally" and field(login, job, "Restarts") == "0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signals", "sign", "detail"),
    [([], "no handler for SIGUSR1 or SIGTERM", "no-handler"), (["SIGUSR1", "SIGTERM"], "got SIG", "save-cut-short")],
)
def test_ranks_that_do_not_leave_get_a_verdict_within_kill_wait(login, signals, sign, detail):
    job = submit(login, "pass", signals, "-N2", "-t1")
    job.wait_for(sign, count=2)
    login.call("scontrol", "update", "job", job.id, "EndTime=now+1")
    assert cause_of(login, job) == ("scheduler-time-limit", detail)
    assert field(login, job, "Restarts") == "0"


@pytest.mark.slow
@pytest.mark.parametrize(("partition", "seconds"), [("main", 1), ("graceful", 12)])
def test_a_preempted_job_saves_and_is_requeued(login, partition, seconds):
    saves = f"signal.signal(number, signal.SIG_IGN); time.sleep({seconds}); sys.exit(0)"
    command = "srun ddprun --requeue 1m --shutdown-timeout 5 main.py"
    job = submit(login, saves, ["SIGTERM"], "-w", "n2,n10", "-p", partition, command=command)
    job.wait_for("up\n", count=2)
    login.call("sbatch", "--partition=urgent", "--exclusive", "-w", "n2", "-o", "/dev/null", "--wrap", "true")
    assert cause_of(login, job) == ("scheduler-preempted", "requeued")
    assert field(login, job, "Restarts") == "1"


@pytest.mark.slow
def test_a_job_that_slurm_will_not_requeue_is_told_at_the_start_and_does_not_pass_for_done(login):
    job = submit(login, "sys.exit(0)", ["SIGUSR1"], "-N2", "-t1", "--no-requeue", command=f"srun {LAUNCH}; echo is $?")
    assert cause_of(login, job) == ("scheduler-time-limit", "saved")
    job.wait_for("is 1")
    assert job.output.count("warning[no-requeue]") == 1


# Where each example stands still in its first run, until the limit is near.
HOLD = """
        while os.environ.get("HOLD") and "SLURM_RESTART_COUNT" not in os.environ and {step} == 5 and not {warned}:
            open("holding" + os.environ["RANK"], "w").close()
            __import__("time").sleep(0.1)
"""
FRAMEWORK_JOBS = {
    "trainer": ("        # The signal may", "state.global_step", "self.warned", r"\{'loss':.*?\}"),
    "lightning": (
        "        # Lightning does",
        "self.global_step",
        "self.trainer.received_sigterm",
        r"step \d+ loss \S+",
    ),
}


@pytest.mark.slow
@pytest.mark.skipif(not FRAMEWORKS.exists(), reason="`make test-slow` installs the frameworks")
@pytest.mark.parametrize("name", FRAMEWORK_JOBS)
def test_a_requeued_job_ends_with_the_losses_of_an_unbroken_run(login, name):
    place, step, warned, loss = FRAMEWORK_JOBS[name]
    script = (EXAMPLES / f"requeue_{name}.py").read_text()
    assert place in script
    login.box.write("main.py", script.replace(place, HOLD.format(step=step, warned=warned)[1:] + place))

    def start(hold=""):
        return login.submit(
            "-w", "n2,n10", f"--export=ALL,DDPRUN_REPORT=,HOLD={hold}", EXAMPLES / "train.sbatch", python=FRAMEWORKS
        )

    def losses(output):
        return list(dict.fromkeys(re.findall(loss, output)))  # Trainer prints each on every node

    def await_state(job, *states):
        wait_until(lambda: field(login, job, "JobState") in (*states, "FAILED"), states, patience=600)
        assert field(login, job, "JobState") in states, job.output

    unbroken = start()
    await_state(unbroken, "COMPLETED")
    expected = losses(unbroken.output)
    assert len(expected) == 12
    login.call("rm", "-rf", "out")

    job = start(hold="1")
    wait_until(lambda: len(list(login.box.folder.glob("holding?"))) == 4, "step 5", patience=600)
    login.call("scontrol", "update", "job", job.id, "EndTime=now+299")
    await_state(job, "PENDING")
    assert cause_of(login, job) == ("scheduler-time-limit", "requeued")
    first_run = job.output
    # slurmd refuses a start in the very second in which it revoked the job's credential.
    requeued_at = time.time()
    wait_until(lambda: time.time() > requeued_at + 2, "the clock to move on")
    login.call("scontrol", "update", "job", job.id, "StartTime=now")  # Slurm would wait two minutes
    await_state(job, "COMPLETED")
    before, after = losses(first_run), losses(job.output[len(first_run) :])
    # Lightning may finish the step in which it saved, and then does it again.
    assert before[:5] + after == expected and before == expected[: len(before)], job.output
    assert field(login, job, "Restarts") == "1"


@pytest.mark.slow
@pytest.mark.skipif(not FRAMEWORKS.exists(), reason="`make test-slow` installs the frameworks")
def test_lightning_saves_once_and_requeues_on_slurms_own_warning(login):
    place, step, warned, _ = FRAMEWORK_JOBS["lightning"]
    script = (EXAMPLES / "requeue_lightning.py").read_text()
    login.box.write("main.py", script.replace(place, HOLD.format(step=step, warned=warned)[1:] + place))
    command = "unset DDPRUN_REPORT; HOLD=1 srun ddprun main.py"
    job = login.submit("-N1", "--ntasks-per-node=2", "--wrap", command, python=FRAMEWORKS)
    wait_until(lambda: len(list(login.box.folder.glob("holding?"))) == 2, "step 5", patience=600)
    login.call("scancel", "--signal=USR1", job.id)
    assert cause_of(login, job) == ("warning-signal", "requeued")
    assert [path.name for path in login.box.folder.glob("*.ckpt")] == ["hpc_ckpt_1.ckpt"]
    assert field(login, job, "Restarts") == "1"
