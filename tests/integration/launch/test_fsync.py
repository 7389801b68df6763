"""fsync on a rank's stream does what it would under torchrun, where the stream is the launcher's own."""

import errno
import subprocess

import pytest
from support import PATIENCE, wait_until

TRY_FSYNC = """
    import os, sys
    try:
        os.fsync(eval(sys.argv[1]))
    except OSError as error:
        open("errno", "w").write(str(error.errno))
"""


def test_first_rank_may_sync_while_the_last_are_still_being_started(box):
    assert box.run("--nproc=64", "--no-python", "sync", "/dev/stdout").code == 0


@pytest.mark.parametrize("call", ["fsync", "fdatasync"])
@pytest.mark.parametrize(("fd", "file"), [(1, "run0.out"), (2, "run0.err")])
def test_output_is_in_the_file_when_fsync_returns(box, call, fd, file):
    box.write(
        "job.py",
        f"""
        import os
        for step in range(10):
            mark = f"<{{os.environ['RANK']}} {{step}}>".encode()
            os.write({fd}, b"." * 50000 + b"\\n")
            os.write({fd}, mark)
            os.{call}({fd})
            assert mark in open("{file}", "rb").read()
        """,
    )
    assert box.run("--nproc=3", "job.py").code == 0


def test_fsync_fails_where_the_launchers_stream_is_a_pipe(box):
    box.write("job.py", TRY_FSYNC)
    box.start("job.py", 1, stdout=subprocess.PIPE).process.communicate(timeout=PATIENCE)
    assert int((box.folder / "errno").read_text()) == errno.EINVAL


def test_fsync_fails_on_a_pipe_of_the_ranks_own(box):
    box.write("job.py", TRY_FSYNC)
    assert box.run("job.py", "os.pipe()[1]").code == 0
    assert int((box.folder / "errno").read_text()) == errno.EINVAL


def test_fsync_waits_for_a_file_system_that_hangs_and_the_launcher_does_not(box, share):
    box.write("job.sh", "touch up; until [ -e go ]; do sleep 0.01; done; echo step; touch syncing; sync /dev/stdout")
    prefix = [*share.prefix, "sh", "-c", 'exec "$@" >share/log', "-"]
    run = box.start("--no-python", "sh", "job.sh", prefix=prefix)
    wait_until((box.folder / "up").exists, "the rank to start")
    share.hang()
    box.write("go", "")
    wait_until((box.folder / "syncing").exists, "the rank to print")
    assert str(run.pid) in box.run("status").stdout and run.process.poll() is None
    share.resume()
    assert (run.code, (share.backing / "log").read_text()) == (0, "step\n")
