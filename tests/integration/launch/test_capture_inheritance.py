"""The capture library follows a rank's programs, but is in no environment that one of them could carry away."""

import json
import os
import sys

import pytest
from kit.processes import after_shell
from support import DDPRUN, need_namespaces

SHOW_LIBRARY = "grep -o '/.*libddprun-capture.*' /proc/self/maps | uniq"


def assert_clean(text):
    assert "RANK=0" in text and "libddprun" not in text and "PYTHONFAULTHANDLER=d" not in text


@pytest.mark.parametrize(
    "command",
    [
        ["env"],
        ["sh", "-c", "set; env; cat /proc/$$$$/environ"],
        ["bash", "-c", "set; env -0"],
        [sys.executable, "-c", "import os, subprocess; os.system('env'); subprocess.run('env', env=os.environ)"],
    ],
    ids=["program", "sh", "bash", "python"],
)
def test_no_program_finds_the_library_in_its_environment(box, command):
    assert_clean(box.run("--no-python", *command).stdout)


def test_python_finds_only_the_users_preload(box):
    box.write("job.py", "import os; print(os.environ['LD_PRELOAD'])")
    assert box.run("job.py", env={"LD_PRELOAD": "libm.so.6"}).stdout == "libm.so.6\n"


def test_environment_in_proc_can_still_be_parsed(box):
    entries = box.run("--no-python", "cat", "/proc/self/environ").stdout.split("\0")[:-1]
    assert "RANK=0" in entries and all("=" in entry for entry in entries)


@pytest.mark.parametrize("launched", ["directly", "by a shell", "as a script's interpreter"])
@pytest.mark.parametrize(("compiler", "flags"), [("cc", ["-static"]), ("musl-gcc", [])], ids=["static", "musl"])
def test_program_that_would_not_hide_the_library_does_not_get_it(box, compiler, flags, launched):
    program = box.compile("show", "show_environment.c", *flags, compiler=compiler)
    script = box.write("script", f"#! {program} argument\n", executable=True)
    command = {"directly": [program], "by a shell": ["sh", "-c", "./show"]}.get(launched, ["env", script])
    assert_clean(box.run("--no-python", *command).stdout)


def test_environment_carried_to_a_machine_without_the_library_is_silent_there(box):
    need_namespaces()
    box.write("job.py", "import json, os; print(json.dumps(dict(os.environ)))")
    carried = json.loads(box.run("job.py").stdout)
    emptied = after_shell(*(f"mount -t tmpfs fresh {top}" for top in ("/tmp", "/var/tmp", "/dev/shm")))
    there = box.run("true", program="env", prefix=["unshare", "--mount", *emptied], env=carried)
    assert (there.code, there.stderr) == (0, "")


@pytest.mark.parametrize("how", ["execv", "execve", "execvp", "execvpe", "posix_spawn", "posix_spawnp"])
def test_crash_of_a_program_that_a_rank_starts_is_recorded(box, crashing_program, how):
    searches = "vp" in how or how == "posix_spawnp"
    starter = box.compile("start", "start_program.c")
    env = {"PATH": f"/absent:{box.folder}:{os.environ['PATH']}"}
    run = box.run("--no-python", starter, how, "crash" if searches else crashing_program, env=env)
    assert run.code == 139 and "write_null" in run.said


def test_python_behind_shells_and_scripts_shows_its_line(box):
    box.write("job.py", "#!/usr/bin/env python\nimport ctypes\nctypes.string_at(0)", executable=True)
    run = box.run("--no-python", "bash", "-c", "timeout 600 ./job.py; exit $?")
    assert run.cause["confidence"] == "confirmed" and "job.py:3" in run.said


def test_program_is_spared_when_the_variable_is_unset(box):
    assert box.run("--no-python", "sh", "-c", SHOW_LIBRARY).stdout
    assert not box.run("--no-python", "sh", "-c", f"unset LD_PRELOAD; {SHOW_LIBRARY}").stdout


@pytest.mark.parametrize("change", ["mount -t tmpfs fresh $(dirname $library)", "mount --bind copy $library"])
def test_sandbox_that_hides_or_replaces_the_library_runs_without_it(box, change):
    need_namespaces()
    box.write("job.sh", f"library=$({SHOW_LIBRARY}); cp $library copy; {change}; echo in; {SHOW_LIBRARY}")
    run = box.run("--no-python", "unshare", "--mount", "sh", "job.sh")
    assert (run.code, run.stdout, run.stderr) == (0, "in\n", "")


def test_launcher_inside_a_rank_gets_the_records_of_its_own_ranks(box, crashing_program):
    run = box.run("--no-python", DDPRUN, "--no-python", "env", crashing_program)
    assert run.code == 139 and "write_null" in run.stderr
