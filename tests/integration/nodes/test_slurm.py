"""`srun ddprun` on a real Slurm cluster, which this file starts once."""

import re
import shutil
from pathlib import Path

import pytest
from network import GLOO_ROLL_CALL
from support import DDPRUN, ROOT, Workspace, need, need_namespaces, torch_python, wait_until

CONFIGURATION = """
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=10
PartitionName=graceful Nodes=ALL GraceTime=60
"""
FIELDS = "SLURMD_NODENAME RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK"
SHOW_PLACE = ("--no-python", "sh", "-c", "echo " + " ".join(f"${name}" for name in FIELDS.split()))
PATIENT_RANK = """
    import os, signal, time
    signal.signal(signal.SIGUSR1, lambda *_: os.write(1, f"saved {os.environ['RANK']}\\n".encode()))
    os.write(1, f"up {os.environ['MASTER_PORT']}\\n".encode())
    while not os.path.exists("stop"):
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The pid of a process on the login host, and the path of slurm.conf."""
    need_namespaces()
    if not all(shutil.which(name, path="/usr/bin:/usr/sbin") for name in ("slurmctld", "slurmd", "srun", "munged")):
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    home = Workspace(tmp_path_factory.mktemp("slurm"))
    hold = ("sh", "-c", 'echo "$SLURM_CONF"; exec sleep 1800')
    tool = ROOT / "tests" / "tools" / "slurm-cluster"
    run = home.start("n[2,10-11]", "--", *hold, program=tool, env={"CLUSTER_CONF": CONFIGURATION})

    def holder():
        return [pid for pid in home.processes() if Path(f"/proc/{pid}/cmdline").read_bytes() == b"sleep\x001800\x00"]

    try:
        run.wait_for("slurm.conf")
        yield wait_until(holder, "the login host")[0], run.stdout.strip()
    finally:
        run.process.terminate()
        run.process.wait()
        home.close()


class Login:
    def __init__(self, box, cluster):
        self.box = box
        self._prefix = ("nsenter", "-t", cluster[0], "--net", "--uts", "--mount", "--pid", "env", "-C", box.folder)
        self._env = {"SLURM_CONF": cluster[1], "GLOO_SOCKET_IFNAME": "eth0"}
        box.write("main.py", PATIENT_RANK)

    def start(self, program, *arguments, python=None):
        path = f"{DDPRUN.parent}:{self.box.environment(python)['PATH']}"
        return self.box.start(*arguments, program=program, prefix=self._prefix, env=self._env | {"PATH": path})

    def call(self, program, *arguments, **options):
        run = self.start(program, *arguments, **options)
        assert run.code == 0, run.stderr
        return run.stdout

    def submit(self, *arguments, **options):
        return BatchJob(
            self.box, self.call("sbatch", "--parsable", "--open-mode=append", *arguments, **options).strip()
        )


class BatchJob:
    def __init__(self, box, job_id):
        self.id = job_id
        self._log = box.folder / f"slurm-{job_id}.out"

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def wait_for(self, text, count=1):
        try:
            wait_until(lambda: self.output.count(text) >= count, repr(text))
        except AssertionError:
            pytest.fail(f"job {self.id} did not print {text!r}:\n{self.output}")


@pytest.fixture
def login(box, cluster):
    host = Login(box, cluster)
    yield host
    host.call("scancel", "--user=root")
    wait_until(lambda: not host.call("squeue", "--noheader"), "the queue to empty")


@pytest.mark.parametrize(
    ("layout", "places"),
    [
        ("-N2 --gres=gpu:2", ["n2 0 4 0 2 0", "n2 1 4 1 2 0", "n10 2 4 0 2 1", "n10 3 4 1 2 1"]),
        (
            "-N2 --ntasks-per-node=2 -m cyclic --gres=gpu:2",
            ["n2 0 4 0 2 0", "n2 1 4 1 2 0", "n10 2 4 0 2 1", "n10 3 4 1 2 1"],
        ),
        (
            "-N2 --ntasks-per-node=2 --gpus-per-task=1",
            ["n2 0 4 0 1 0", "n2 1 4 0 1 1", "n10 2 4 0 1 2", "n10 3 4 0 1 3"],
        ),
        ("-N2 -n3", ["n2 0 3 0 2 0", "n2 1 3 1 2 0", "n10 2 3 0 1 1"]),
    ],
    ids=["task-per-node", "task-per-gpu", "task-with-its-own-gpu", "uneven-without-gpus"],
)
def test_a_step_forms_one_job_in_slurms_order(login, layout, places):
    output = login.call("srun", "-w", "n10,n2", *layout.split(), "ddprun", *SHOW_PLACE)
    assert sorted(output.splitlines()) == sorted(places)


def test_a_step_on_part_of_the_job_uses_only_its_own_nodes(login):
    output = login.call("salloc", "-N3", "srun", "-N2", "-n2", "-r1", "ddprun", *SHOW_PLACE)
    assert sorted(output.splitlines()) == ["n10 0 2 0 1 0", "n11 1 2 0 1 1"]


def test_torchruns_flags_keep_their_meaning(login):
    srun = ("srun", "-w", "n2,n10", "--gres=gpu:2", "ddprun")
    apart = login.call(*srun, "--standalone", *SHOW_PLACE)
    assert sorted(apart.splitlines()) == ["n10 0 1 0 1 0", "n2 0 1 0 1 0"]
    classic = login.call(
        *srun, *"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n10:29400 --rdzv-id 7".split(), *SHOW_PLACE
    )
    assert sorted(classic.splitlines()) == ["n10 1 2 0 1 1", "n2 0 2 0 1 0"]


def test_the_example_script_trains_and_a_failure_has_one_verdict(login):
    login.box.write("main.py", GLOO_ROLL_CALL)
    job = login.submit("-w", "n2,n10", ROOT / "docs" / "examples" / "train.sbatch", python=torch_python())
    job.wait_for("world=4", count=4)
    login.box.write("crash3", "")
    job.wait_for("Exited with exit code 1", count=2)
    verdicts = re.findall(r"error\[.*", job.output)
    assert len(verdicts) == 1 and "rank 3 on n10" in verdicts[0]


def test_a_step_has_one_verdict_and_one_report_beside_its_output(login):
    login.box.write("my logs/job.out", "")
    fails = "ddprun --max-restarts 1 --no-python sh -c '[ $RANK != 3 ] || exit 7'"
    script = f"unset DDPRUN_REPORT; srun {fails}; srun ddprun absent.py"
    batch = login.start("sbatch", "--wait", "-N2", "--ntasks-per-node=2", "-o", "my logs/job.out", "--wrap", script)
    assert batch.code == 1
    output = (login.box.folder / "my logs/job.out").read_text()
    assert re.findall(r"error\[(.*?)]", output) == ["nonzero-exit", "script-not-found"]
    assert output.count("restart 1 of 1") == 1
    reports = sorted(login.box.folder.rglob("ddprun-report*.json"))
    assert [str(path) for path in reports] == re.findall("report: (.*)", output)
    assert [path.parent.name for path in reports] == ["my logs"] * 2


def test_status_shows_the_slurm_job(login):
    job = login.submit("-N1", "--wrap", "ddprun --no-python ddprun status")
    job.wait_for(f"; Slurm job {job.id}\n")


def test_lightning_is_shown_each_rank_as_a_task_or_told_why_not(login):
    names = "$SLURM_PROCID $SLURM_NTASKS $SLURM_LOCALID $SLURM_NTASKS_PER_NODE $SLURM_NODEID -${TORCHELASTIC_RUN_ID}"
    show = f"os.system('echo {names}')".replace("RUN_ID", "RUN' '_ID")  # the script must not name it
    login.box.write("main.py", f"import os\nif False:\n    from lightning import Trainer\n{show}\n")
    output = login.call("srun", "-N2", "--gres=gpu:2", "ddprun", "main.py")
    assert sorted(output.splitlines()) == ["0 4 0 2 0 -", "1 4 1 2 0 -", "2 4 0 2 1 -", "3 4 1 2 1 -"]
    uneven = login.start("srun", "-N2", "-n3", "ddprun", "main.py")
    assert uneven.code == 0 and uneven.stderr.count("warning[lightning-requeue]") == 1


def test_two_jobs_on_the_same_nodes_get_different_ports_and_usr1_only_reaches_the_ranks(login):
    jobs = [login.submit("-w", "n2,n10", "--wrap", "srun ddprun main.py; echo status $?") for _ in range(2)]
    for job in jobs:
        job.wait_for("up ", count=2)
    assert len(set(re.findall(r"up (\d+)", jobs[0].output + jobs[1].output))) == 2
    login.call("scancel", "--signal=USR1", jobs[0].id)
    jobs[0].wait_for("saved 0")
    jobs[0].wait_for("saved 1")
    login.box.write("stop", "")
    for job in jobs:
        job.wait_for("status 0")
    assert jobs[0].output.count("saved") == 2


def test_a_batch_script_without_srun_is_told_so(login):
    job = login.submit("-N2", "--wrap", "ddprun --nnodes 2 main.py; echo status $?")
    job.wait_for("status 1")
    assert "not started by srun" in job.output


SHOW_WORLD = "ddprun --no-python sh -c 'echo world=$WORLD_SIZE.'"


def test_what_is_typed_in_a_pty_step_runs_alone_unless_srun_starts_it(login):
    need("script")
    login.box.write("typed", f"[ -t 0 ] || exit 0; {SHOW_WORLD}; srun --overlap -N2 {SHOW_WORLD}; exit\n")
    output = login.call("script", "-qec", "salloc -N2 srun -N2 --overlap --pty sh -ic '. ./typed'", "/dev/null")
    assert re.findall(r"world=(\d)", output) == ["1", "2", "2"]


def test_a_batch_job_submitted_from_a_pty_step_still_forms_one_job(login):
    need("script")
    login.box.write("job.sh", f"#!/bin/sh\nsrun {SHOW_WORLD}\n")
    login.call("script", "-qec", "srun --pty sbatch --wait -N2 -n2 -o job.out job.sh", "/dev/null")
    assert (login.box.folder / "job.out").read_text() == "world=2.\n" * 2


@pytest.mark.parametrize("node", ["n2", "n11"], ids=["on-the-steps-first-node", "elsewhere"])
def test_a_batch_job_submitted_from_a_step_is_not_that_step(login, node):
    login.box.write("job.sh", f"#!/bin/sh\n{SHOW_WORLD}\n")
    submit = f'[ "$SLURM_PROCID" != 0 ] || sbatch --wait -N1 -n1 -w {node} -o job.out job.sh'
    login.call("srun", "-w", "n2,n10", "sh", "-c", submit)
    assert (login.box.folder / "job.out").read_text() == "world=1.\n"


def test_a_node_name_need_not_be_a_host_name(login):
    login.box.write("hosts", "127.0.0.1 localhost\n10.77.0.254 login\n")
    without_names = ("unshare", "--mount", "sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh")
    login.call("scontrol", "update", "NodeName=n2", "NodeAddr=10.77.0.1")
    output = login.call("srun", "-w", "n2,n10", *without_names, "ddprun", "--no-python", "printenv", "MASTER_ADDR")
    assert output == "10.77.0.1\n" * 2


def test_only_the_steps_tasks_may_join_though_the_flags_are_the_same(login):
    flags = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n2:29400 --rdzv-id 7 main.py"
    job = login.submit("-w", "n2,n10", "--wrap", f"srun ddprun {flags}; echo status $?")
    job.wait_for("up ", count=2)
    outsider = login.start("srun", "-w", "n11", "ddprun", *flags.split())
    assert outsider.code == 1
    assert "n11 is not one of its tasks" in outsider.stderr
    login.box.write("stop", "")
    job.wait_for("status 0")


def test_one_srun_for_each_node_still_forms_one_job(login):
    flags = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n2:29400".split()
    steps = [login.start("srun", "-w", node, "ddprun", *flags, *SHOW_PLACE) for node in ("n2", "n10")]
    assert [(step.code, step.stdout.split()[2]) for step in steps] == [(0, "2")] * 2


def test_doctor_under_srun_prints_one_table(login):
    output = login.call("srun", "-w", "n2,n10", "ddprun", "doctor")
    assert re.findall(r"(?m)^(NODE|n\d+) ", output) == ["NODE", "n2", "n10"]


def test_a_node_rank_expanded_by_the_batch_shell_is_named(login):
    command = "srun ddprun --nnodes 2 --node-rank $SLURM_NODEID --master-addr n2 main.py; echo status $?"
    job = login.submit("-w", "n2,n10", "--wrap", command)
    job.wait_for("status 1")
    assert job.output.count("error[rendezvous-mismatch]: node rank 0 is used twice") == 2


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("scancel JOB", "scancel"),
        ("scontrol update job JOB EndTime=now+1", "error[scheduler-time-limit]"),
        ("sbatch --partition=urgent --exclusive -w n2 --wrap true", "error[scheduler-preempted]"),
        ("scontrol requeuehold JOB", "error[scheduler-preempted]"),
    ],
    ids=["cancel", "time-limit", "preemption", "requeue"],
)
def test_the_verdict_says_why_slurm_ended_the_job(login, ending, words):
    job = login.submit("-w", "n2,n10", "--wrap", "srun ddprun main.py")
    job.wait_for("up ", count=2)
    login.call(*ending.replace("JOB", job.id).split())
    job.wait_for(words)
    if words == "scancel":
        assert "error[scheduler-" not in job.output


def test_job_that_a_rank_submits_does_not_inherit_the_capture_library(box, login):
    login.call("ddprun", "--no-python", "sh", "-c", "sbatch --wait --output=carried --wrap=env")
    carried = (box.folder / "carried").read_text()
    assert "LOCAL_RANK=0" in carried and "libddprun" not in carried
