"""What the report says about the run as a whole, and the flags that act on it."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from support import free_port, wait_until

FAILS_ONCE = """
    import os, time
    time.sleep(0.2)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.environ["RANK"] == str(int(os.environ["WORLD_SIZE"]) - 1):
        os.kill(os.getpid(), 11)
"""
ECC = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
RELEASED = sorted(Path(__file__).with_name("released_reports").glob("*.json"))


def seconds(entry):
    return (datetime.fromisoformat(entry["ended_at"]) - datetime.fromisoformat(entry["started_at"])).total_seconds()


def test_report_says_what_ran_and_when(box):
    box.write("job.py", FAILS_ONCE)
    flags = ["--max-restarts=1", "--rdzv-id=sweep-7", "job.py", "--api-key", "s3cr3t-value", "--lr", "1"]
    before = datetime.now().astimezone()
    report = box.run(*flags, env={"SLURM_JOB_ID": "4711", "TZ": "Asia/Tokyo"}).report
    assert abs((datetime.fromisoformat(report["started_at"]) - before).total_seconds()) < 60
    assert (report["run_id"], report["slurm_job"], report["pod"], report["restarts"]) == ("sweep-7", "4711", None, 1)
    assert report["command"] == ["ddprun", *flags[:4], "***", "--lr", "1"]
    assert report["versions"]["ddprun"] and report["versions"]["python"].startswith("3.")
    [attempt] = report["attempts"]
    assert attempt["id"] == attempt["root_cause"]["id"] == "segfault" and attempt["host"]
    assert 0.2 <= seconds(attempt) <= report["lost_seconds"] + 0.002 <= seconds(report) - 0.19


def test_every_node_writes_the_same_record(box):
    box.write("job.py", FAILS_ONCE)
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--max-restarts=1"]
    nodes = [box.start(*flags, f"--node-rank={node}", "job.py") for node in (0, 1)]
    assert [node.code for node in nodes] == [0, 0]
    assert nodes[0].report == nodes[1].report and len(nodes[0].report["attempts"]) == 1
    assert len(json.loads(box.run("runs", "--json").stdout)["runs"]) == 1


def test_killed_run_leaves_no_earlier_success_in_its_place(box):
    box.run("--report=last.json", "--no-python", "true")
    run = box.start("--report=last.json", "--no-python", "sh", "-c", "echo up; sleep 600")
    run.wait_for("up")
    wait_until(lambda: json.loads((box.folder / "last.json").read_text())["outcome"] == "unfinished", "the new report")
    wait_until(lambda: "unfinished" in box.run("runs").stdout, "the run to be remembered")
    run.process.kill()
    assert "had not ended" in box.run("explain", "last.json").stdout


def test_no_report_appears_before_the_end_where_there_was_none(box):
    assert box.run("--report=new.json", "--no-python", "sh", "-c", "sleep 0.2; ! test -e new.json").code == 0


@pytest.mark.parametrize(
    ("script", "fault", "status"),
    [
        ("import absent_module", "program", 93),
        (ECC, "hardware", 1),
        ("exit(3)", "unknown", 3),
        ("exit(93)", "unknown", 1),
    ],
)
def test_only_a_fault_of_the_program_gets_its_exit_code(box, script, fault, status):
    box.write("job.py", script)
    run = box.run("--program-exit-code=93", "job.py")
    assert (run.cause["fault"], run.code, run.report["exit_code"]) == (fault, status, status)


@pytest.mark.parametrize("flag", ["--program-exit-code=0", "--program-exit-code=256", "--stop-on-repeat=1"])
def test_value_that_cannot_work_is_refused(box, flag):
    run = box.run(flag, "--no-python", "true")
    assert run.code == 1 and flag.split("=")[0] in run.stderr


def test_same_failure_does_not_burn_every_restart(box):
    box.write("job.py", "import os; print('try'); raise ValueError(f'bad config at {object()}, pid {os.getpid()}')")
    run = box.run("--max-restarts=20", "--stop-on-repeat=3", "job.py")
    assert run.stdout.count("try") == 3 and "3 times in a row" in run.cause["notes"][0]


def test_different_failures_use_their_restarts(box):
    box.write(
        "job.py",
        """
        import os
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        if attempt < 2:
            raise [ValueError("bad shard"), OSError("storage timed out")][attempt]
        if attempt == 2:
            raise OSError("storage timed out")
        """,
    )
    assert box.run("--max-restarts=5", "--stop-on-repeat=2", "job.py").code == 0


@pytest.mark.parametrize(
    ("failure", "gives_way"), [("os.kill(os.getpid(), 11)", True), ("import absent_module", False)]
)
def test_node_that_keeps_failing_gives_way_to_a_spare_unless_it_is_a_bug(box, failure, gives_way):
    box.write(
        "job.py",
        f"""
        import os, time
        print("up", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
        if os.environ["NODE"] == "bad":
            {failure}
        if os.environ["NODE"] == "spare":
            open("replaced", "w").close()
        while not os.path.exists("replaced"):
            time.sleep(0.01)
        """,
    )
    flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--max-restarts=3"]
    first = box.start(*flags, "--rdzv-conf=is_host=1", "job.py", env={"NODE": "first"})
    bad = box.start(*flags, "--rdzv-conf=is_host=0", "job.py", env={"NODE": "bad"})
    bad.wait_for("up")
    box.start(*flags, "--rdzv-conf=is_host=0", "job.py", env={"NODE": "spare"}).wait_for("spare")
    box.write("go", "")
    assert (first.code == 0) == gives_way and bad.code != 0
    notes = [note for attempt in first.report["attempts"] for note in attempt["root_cause"]["notes"]]
    assert any("giving way to a spare" in note for note in notes) == gives_way
    assert bad.stdout.count("up") == (2 if gives_way else 4)


def test_explain_shows_the_restarts_of_a_run_that_succeeded(box):
    box.write("job.py", FAILS_ONCE)
    box.run("--max-restarts=1", "--report=run.json", "job.py")
    for source in ("run.json", "--last"):
        shown = box.run("explain", source).stdout
        assert "attempt 0 [segfault]" in shown and "The job succeeded" in shown


@pytest.mark.parametrize("saved", RELEASED, ids=lambda path: path.stem)
def test_report_of_the_first_release_opens_whole(box, saved):
    report = json.loads(saved.read_text())
    assert json.loads(box.run("explain", "--json", saved).stdout) == report
    shown = box.run("explain", saved).stdout
    cause = report["root_cause"] or {"summary": "succeeded", "evidence": [], "fixes": []}
    earlier = [each["summary"] for each in report["attempts"] + report["findings"]]
    assert [
        line for line in [cause["summary"], *cause["evidence"], *cause["fixes"], *earlier] if line not in shown
    ] == []


def test_nodes_that_lose_their_coordinator_still_write_one_record(box):
    where = ("--nnodes", 3, "--master-port", free_port(), "--rdzv-conf", "timeout=20", "--node-rank")
    runs = [box.start(*where, node, "--no-python", "sh", "-c", "echo up; exec sleep 600") for node in range(3)]
    for run in runs:
        run.wait_for("up")
    runs[0].process.kill()
    assert [run.code for run in runs[1:]] == [1, 1]
    assert runs[1].report["record_id"] == runs[2].report["record_id"]
    assert len(box.run("runs").stdout.splitlines()) == 2
