"""Past runs: `ddprun runs` and `ddprun explain --last`."""

import json
import os
import re
import socket
import stat

import pytest
from support import wait_until

ECC = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"


def train(box, name, script, *flags):
    box.write(name, script)
    return box.run(*flags, name)


def folder_of(box):
    return box.folder / "state/ddprun/runs"


def test_table_lists_the_newest_first_and_each_can_be_explained(box):
    train(box, "broken.py", "import absent_module", "--max-restarts=1")
    train(box, "fine.py", "")
    _, newest, oldest = box.run("runs").stdout.splitlines()
    assert re.match(r"1 .* ddprun fine.py +- +succeeded +- +0 +-$", newest)
    assert re.match(r"2 .* broken.py +- +failed +missing-module +1 +\d+ s$", oldest)
    assert "The job succeeded" in box.run("explain", "--last").stdout
    assert "error[missing-module]" in box.run("explain", "--last=2").stdout
    assert json.loads(box.run("explain", "--last=2", "--json").stdout)["attempts"][0]["id"] == "missing-module"
    beyond = box.run("explain", "--last=3")
    assert beyond.code == 1 and "only 2 runs" in beyond.stderr


def test_view_by_host_tells_hardware_from_bugs(box):
    train(box, "bug.py", "import absent_module")
    train(box, "ecc.py", ECC, "--max-restarts=1")
    [host] = json.loads(box.run("runs", "--by-host", "--json").stdout)["hosts"]
    assert (host["host"], host["failures"], host["hardware"], host["program"]) == (socket.gethostname(), 3, 2, 1)
    assert (host["runs"], host["causes"]) == (2, ["gpu-hardware-fault", "missing-module"])
    assert "gpu-hardware-fault, missing-module" in box.run("runs", "--by-host").stdout


def test_nothing_remembered_is_said_so(box):
    assert box.run("runs").stdout == "no run of yours is remembered here\n"
    assert json.loads(box.run("runs", "--json").stdout)["runs"] == []
    assert box.run("explain", "--last").code == 1


def test_records_are_private_and_their_text_stays_text(box):
    box.run("--no-python", "true", "\x1b[2J\nforged", "--password=hunter2222")
    [record] = folder_of(box).iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder_of(box), record)] == [0o700, 0o600]
    assert "hunter2222" not in record.read_text()
    assert r"\x1b[2J\nforged" in box.run("runs").stdout


def test_many_jobs_at_once_lose_no_record(box):
    jobs = [box.start("--no-python", "true", number) for number in range(20)]
    assert {job.code for job in jobs} == {0}
    runs = json.loads(box.run("runs", "--json").stdout)["runs"]
    assert sorted(int(run["command"][-1]) for run in runs) == list(range(20))


def test_oldest_records_go_and_a_damaged_one_is_named(box):
    folder_of(box).mkdir(parents=True)
    for number in range(10_005):
        (folder_of(box) / f"2020{number:05}.run").touch()
    run = box.start("--no-python", "sh", "-c", "until [ -e go ]; do sleep 0.01; done")
    wait_until(lambda: len(os.listdir(folder_of(box))) <= 10_001, "old records to go")
    box.write("go", "")
    assert run.code == 0 and not (folder_of(box) / "202000004.run").exists()
    listed = box.run("runs")
    assert "succeeded" in listed.stdout and "202010004.run" in listed.stderr


def test_home_that_cannot_be_written_costs_nothing(box):
    run = box.run("--no-python", "true", env={"XDG_STATE_HOME": None, "HOME": "/proc"})
    assert (run.code, run.stderr) == (0, "")


def test_home_that_hangs_costs_nothing(box, share):
    share.hang()
    run = box.run("--no-python", "echo", "ran", env={"XDG_STATE_HOME": share.path}, prefix=share.prefix)
    assert (run.code, run.stdout, run.stderr) == (0, "ran\n", "")


def test_root_leaves_another_users_home_alone(box):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    home = box.folder / "home"
    home.mkdir()
    os.chown(home, 12345, 12345)
    box.run("--no-python", "true", env={"XDG_STATE_HOME": None, "HOME": home})
    assert list(home.iterdir()) == []


def test_script_named_runs_still_runs(box):
    assert train(box, "runs", "print('trained')").stdout == "trained\n"
