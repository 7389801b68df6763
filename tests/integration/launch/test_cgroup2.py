"""OOM kills under a real kernel that has only cgroup v2, booted once in qemu."""

import re
import subprocess

import pytest
from support import DDPRUN, ROOT, need

pytestmark = pytest.mark.slow

GUEST = """
begin() { echo "== $1"; job=/sys/fs/cgroup/$1; mkdir $job; echo $2 >$job/memory.max; }
enter() { sh -c 'echo $$ >$0/cgroup.procs; exec "$@"' $job "$@"; }

begin rank 100M
enter ddprun --no-python hog 200

begin shell 100M
enter ddprun --no-python sh -c 'hog 200; exit $?'

begin group 200M
echo 1 >$job/memory.oom.group
enter ddprun --termination-log last --no-python hog 400 >/dev/null 2>&1
echo "status $?"; cat last

begin success 200M
echo 1 >$job/memory.oom.group
enter ddprun --termination-log last --no-python grep -c host-oom last
echo "left $(wc -c <last)"

begin stranger 64M
enter ddprun --preflight off --no-python sh -c 'echo $$$$ >pid; exec sleep 60' &
until [ -s pid ]; do sleep 1; done
enter hog 200
sleep 4  # the distance in time is what tells the two kills apart
kill -9 $(cat pid); wait

begin peak 300M
enter hog 200
enter ddprun --no-python sh -c 'echo "OSError: [Errno 12] Cannot allocate memory" >&2; exit 1' 2>&1 | cat
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    for program in ["qemu-system-x86_64", "busybox", "cpio", "cc"]:
        need(program)
    script = tmp_path_factory.mktemp("guest") / "guest.sh"
    script.write_text(GUEST)
    done = subprocess.run([ROOT / "tests/tools/cgroup2-machine", DDPRUN, script], capture_output=True, text=True)
    assert "FINISHED" in done.stdout, done.stdout + done.stderr
    parts = re.split(r"== (\w+)\n", done.stdout)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("case", ["rank", "shell"])
def test_an_oom_kill_of_a_rank_is_confirmed(outputs, case):
    assert "error[host-oom]" in outputs[case] and "confidence:" not in outputs[case]
    assert "the memory limit is 100 MiB" in outputs[case]


def test_a_kill_of_the_whole_container_leaves_word(outputs):
    assert "status 137\nerror[host-oom]" in outputs["group"]
    assert "the memory limit is 200 MiB" in outputs["group"]


def test_a_job_that_succeeds_takes_that_word_back(outputs):
    assert outputs["success"].splitlines()[-2:] == ["1", "left 0"]


def test_an_earlier_oom_kill_of_another_process_is_no_evidence(outputs):
    assert "error[killed-externally]" in outputs["stranger"]


def test_an_earlier_peak_is_no_evidence(outputs):
    assert "error[host-oom]" in outputs["peak"] and "peaked" not in outputs["peak"]
