"""ddprun explain, given the files of more than one job."""

import json

from support import DDPRUN, ROOT

LOGS = ROOT / "tests" / "saved_logs" / "logs"
VICTIM = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer\n"


def causes(box, *paths):
    run = box.run("explain", "--json", *paths)
    assert run.code == 0, run.stderr
    return {
        tuple(job["files"]): (job["report"]["root_cause"] or {}).get("id") for job in json.loads(run.stdout)["jobs"]
    }


def run_two_jobs(box):
    for name, script in (("one", "import not_installed_anywhere"), ("two", "import ctypes; ctypes.string_at(0)")):
        box.write(f"{name}.py", f"print('starting')\n{script}")
        command = f"{DDPRUN} {name}.py >{name}.out 2>{name}.err"
        assert box.run("-c", command, program="sh", env={"DDPRUN_REPORT": f"{name}.json"}).code != 0


def test_each_job_gets_its_verdict_under_its_name(box):
    run_two_jobs(box)
    first, second = box.run("explain", "one.err", "two.err").stdout.split("\n==> two.err <==\n")
    assert first.startswith("==> one.err <==\n")
    assert "error[missing-module]" in first
    assert "error[segfault]" in second
    assert causes(box, "one.json", "two.json") == {("one.json",): "missing-module", ("two.json",): "segfault"}
    assert causes(box, "one.out", "one.err", "two.out", "two.err") == {
        ("one.err", "one.out"): "missing-module",
        ("two.err", "two.out"): "segfault",
    }


def test_the_log_and_the_report_of_one_job_stay_together(box):
    run_two_jobs(box)
    shown = box.run("explain", "one.out", "one.err", "one.json").stdout
    assert "==>" not in shown
    assert shown.count("error[") == 1


def test_slurms_file_names_tell_jobs_apart(box):
    box.write("slurm-7.out", "KeyError: 'lr'\n")
    box.write("slurm-8.out", "step 1 loss 0.5\n")
    assert causes(box, "slurm-7.out", "slurm-8.out") == {("slurm-7.out",): "python-exception", ("slurm-8.out",): None}


def test_a_folder_of_runs_is_told_apart_by_run_id(box):
    box.write("logs/night_ab/attempt_0/0/stderr.log", VICTIM)
    box.write("logs/night_cd/attempt_0/0/stderr.log", "KeyError: 'lr'\n")
    box.write("logs/none_ef/attempt_0/0/stderr.log", "ModuleNotFoundError: No module named 'apex'\n")
    assert causes(box, "logs") == {
        ("logs/night_ab", "logs/night_cd"): "python-exception",
        ("logs/none_ef",): "missing-module",
    }


def test_the_logs_of_one_jobs_nodes_get_one_verdict(box):
    box.write("node0.log", VICTIM)
    box.write("node1.log", "KeyError: 'lr'\n")
    assert json.loads(box.run("explain", "--json", "node0.log", "node1.log").stdout)["root_cause"]["id"] == (
        "python-exception"
    )


def test_folders_without_an_id_are_one_job_if_each_holds_other_ranks(box):
    box.write("logs/none_ab/attempt_0/0/stderr.log", f"[rank0]: {VICTIM}")
    box.write("logs/none_cd/attempt_0/0/stderr.log", "[rank1]: KeyError: 'lr'\n")
    assert json.loads(box.run("explain", "--json", "logs").stdout)["root_cause"]["rank"] == 1
    box.write("logs/none_ef/attempt_0/0/stderr.log", "[rank0]: KeyError: 'lr'\n")
    assert len(causes(box, "logs")) == 3


def test_a_log_of_torchrun_is_not_lost_beside_one_of_ddprun(box):
    run_two_jobs(box)
    log = next(path for path in sorted(LOGS.iterdir()) if b"Root Cause (first observed" in path.read_bytes())
    assert set(causes(box, log, "one.err")) == {(str(log),), ("one.err",)}
