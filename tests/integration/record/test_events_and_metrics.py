"""--on-event and --metrics-file."""

import json
import subprocess

from support import CACHE, ROOT, free_port, need, wait_until

FAILS_ONCE = """
    import os
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        raise ValueError("$(touch owned) `touch owned`")
    print("second try")
"""
WAITS = ("--no-python", "sh", "-c", "echo up; until [ -e go ]; do sleep 0.01; done")


def events_in(box):
    return [json.loads(line) for line in (box.folder / "events").read_text().splitlines()]


def test_events_come_in_order_once_for_the_job_and_as_data(box):
    box.write("job.py", FAILS_ONCE)
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--max-restarts=1", "--on-event=sleep 0.2; cat >>events"]
    nodes = [box.start(*flags, f"--node-rank={node}", "job.py") for node in (0, 1)]
    assert [node.code for node in nodes] == [0, 0] and not (box.folder / "owned").exists()
    started, restarted, ended = events_in(box)
    assert (started["event"], started["world_size"]) == ("started", 2)
    assert (restarted["event"], restarted["attempt"]["root_cause"]["id"]) == ("restarted", "python-exception")
    assert (ended["event"], ended["report"]) == ("ended", nodes[0].report)


def test_end_is_told_when_node_0_is_lost(box):
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--on-event=cat >>events"]
    nodes = [box.start(*flags, f"--node-rank={node}", *WAITS) for node in (0, 1)]
    nodes[1].wait_for("up")
    wait_until((box.folder / "events").exists, "the first event")
    nodes[0].process.kill()
    assert nodes[1].code == 1
    assert [event["report"]["root_cause"]["id"] for event in events_in(box) if "report" in event] == ["node-lost"]


def test_warning_and_refusal_are_told(box):
    box.run("--on-event=cat >>events", "--progress-pattern=x", "absent.py")
    warning, ended = events_in(box)
    assert (warning["event"], warning["finding"]["id"]) == ("warning", "bad-usage")
    assert ended["report"]["outcome"] == "refused"


def test_command_that_fails_is_named_and_fails_no_job(box):
    run = box.run("--on-event=echo no route >&2; exit 7", "--no-python", "true")
    assert run.code == 0 and "for `ended` the command exited with 7: no route" in run.stderr


def test_command_that_hangs_holds_up_no_restart_and_the_last_event_still_comes(box):
    box.write("job.py", FAILS_ONCE)
    run = box.start("--max-restarts=1", "--on-event=tee -a events | grep -q '\"ended\"' || sleep 600", "job.py")
    run.wait_for("second try")
    assert "did not finish" not in run.stderr
    assert run.code == 0 and "did not finish within 10 s" in run.stderr
    assert [event["event"] for event in events_in(box)] == ["started", "ended"]
    wait_until(lambda: not box.processes(), "the command to be killed")


def test_ranks_do_not_inherit_the_command(box):
    assert "DDPRUN_ON_EVENT" not in box.run("--no-python", "env", env={"DDPRUN_ON_EVENT": "true"}).stdout


def promtool(*arguments, text=None):
    program = CACHE / "promtool"
    need(str(program))
    checked = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_metrics_follow_the_job_and_prometheus_accepts_them(box):
    script = "[ $TORCHELASTIC_RESTART_COUNT = 0 ] && exit 3; " + WAITS[-1]
    run = box.start("--max-restarts=1", "--metrics-file=job.prom", '--rdzv-id=a"b\\\n{c}', *WAITS[:-1], script)
    run.wait_for("up")
    path = box.folder / "job.prom"
    text = wait_until(
        lambda: 'state="running"} 1' in (text := path.read_text()) and "nonzero" in text and text, "metrics"
    )
    promtool("check", "metrics", text=text)
    assert 'cause="nonzero-exit"} 1\n' in text and "\nddprun_time_since_progress_seconds{" in text
    box.write("go", "")
    assert run.code == 0 and 'state="succeeded"} 1\n' in path.read_text()
    promtool("check", "metrics", text=path.read_text())


def test_metrics_file_that_cannot_be_written_is_named_once(box):
    run = box.run("--metrics-file=absent/job.prom", "--no-python", "true")
    assert run.code == 0 and run.stderr.count("--metrics-file: cannot write absent/job.prom") == 1


def test_prometheus_accepts_the_example_alerts():
    promtool("check", "rules", ROOT / "docs/examples/alerts.yaml")


def test_example_hook_drains_the_node_of_a_hardware_fault_only(box):
    box.write("bin/scontrol", '#!/bin/sh\necho "$@" >>drained', executable=True)
    env = {"PATH": f"{box.folder}/bin:{box.environment()['PATH']}"}
    for script in ("import absent_module", "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"):
        box.write("job.py", script)
        run = box.run(f"--on-event=python {ROOT}/docs/examples/drain.py", "job.py", env=env)
    expected = f"update NodeName={run.cause['host']} State=DRAIN Reason=ddprun: gpu-hardware-fault\n"
    assert (box.folder / "drained").read_text() == expected
