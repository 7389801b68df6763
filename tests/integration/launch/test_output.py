"""ddprun reads the ranks' output, and they must not notice."""

import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import time

import pytest
from support import PATIENCE, need, need_namespaces, wait_until


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.streams = {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave}
        self.text = ""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, text):
        def shown():
            while select.select([self.master], [], [], 0)[0]:
                self.text += os.read(self.master, 65536).decode()
            return text in self.text

        wait_until(shown, f"{text!r} on the terminal")

    def type(self, text):
        os.write(self.master, text.encode())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


def test_ranks_see_a_terminal_and_its_size(box, terminal):
    box.write(
        "job.py",
        """
        import os, time
        print(os.isatty(1), os.isatty(2), *os.get_terminal_size(1))
        while os.get_terminal_size(2).columns != 150:
            time.sleep(0.01)
        print("resized")
        """,
    )
    terminal.resize(30, 111)
    run = box.start("job.py", **terminal.streams)
    terminal.expect("True True 111 30\r\n")
    terminal.resize(40, 150)
    run.process.send_signal(signal.SIGWINCH)
    terminal.expect("resized\r\n")
    assert run.code == 0


def test_only_the_stream_that_is_a_terminal_looks_like_one(box, terminal):
    box.write("job.py", "import os; print(os.isatty(1), os.isatty(2))")
    assert box.run("job.py", stderr=terminal.slave).stdout == "False True\n"


@pytest.mark.parametrize("pager", ["less", "more"])
def test_pager_gets_its_keys_and_the_terminal_its_mode_back(box, terminal, pager):
    need(pager)
    terminal.resize(24, 80)
    before = termios.tcgetattr(terminal.slave)
    script = f"seq 1001 1100 | {pager}; echo AFTER"
    run = box.start("--no-python", "sh", "-c", script, env={"TERM": "xterm"}, **terminal.streams)
    terminal.expect("1020")
    terminal.type(" ")
    terminal.expect("1040")
    terminal.type("q")
    terminal.expect("AFTER")
    assert run.code == 0 and termios.tcgetattr(terminal.slave) == before


def test_curses_reads_single_keys_even_when_it_looks_only_now_and_then(box, terminal):
    box.write(
        "job.py",
        """
        import curses, os, time
        def main(screen):
            screen.addstr("ready")
            screen.refresh()
            while not os.path.exists("typed"):
                time.sleep(0.01)
            time.sleep(0.2)
            return screen.getkey()
        print("got", curses.wrapper(main))
        """,
    )
    terminal.resize(24, 80)
    before = termios.tcgetattr(terminal.slave)
    run = box.start("job.py", env={"TERM": "xterm"}, **terminal.streams)
    terminal.expect("ready")
    terminal.type("x")
    box.write("typed", "")
    terminal.expect("got x")
    assert run.code == 0 and termios.tcgetattr(terminal.slave) == before


def test_terminal_gets_its_mode_back_from_a_rank_that_is_killed(box, terminal):
    box.write("job.py", "import os, tty; tty.setraw(1); print('raw'); os.read(0, 1); os.kill(os.getpid(), 9)")
    before = termios.tcgetattr(terminal.slave)
    run = box.start("job.py", **terminal.streams)
    terminal.expect("raw")
    terminal.type("x")
    assert run.code == 137 and termios.tcgetattr(terminal.slave) == before


def test_breakpoint_prompts_and_takes_commands(box, terminal):
    box.write("job.py", "answer = 6\nbreakpoint()\nprint('went on')")
    run = box.start("job.py", **terminal.streams)
    terminal.expect("(Pdb) ")
    terminal.type("p answer * 7\n")
    terminal.expect("42")
    terminal.type("c\n")
    terminal.expect("went on")
    assert run.code == 0


@pytest.mark.parametrize("no_color", [None, "1"])
def test_report_is_coloured_on_a_terminal_unless_no_color_is_set(box, terminal, no_color):
    box.run("--no-python", "false", env={"NO_COLOR": no_color, "TERM": "xterm"}, **terminal.streams)
    terminal.expect("report: ")
    assert ("\x1b[" in terminal.text) == (no_color is None)


def test_both_streams_in_one_file_keep_their_order(box):
    box.write("job.py", "import os\nfor line in range(5000): os.write(1 + line % 2, b'%d\\n' % line)")
    with (box.folder / "both").open("wb") as both:
        assert box.run("job.py", stdout=both, stderr=both).code == 0
    assert (box.folder / "both").read_text().split() == [str(line) for line in range(5000)]


def test_lines_of_several_ranks_are_neither_torn_nor_lost(box):
    box.write("job.py", "import os\nfor _ in range(20000): os.write(1, os.environb[b'RANK'] * 99 + b'\\n')")
    lines = box.run("--nproc=3", "job.py").stdout.splitlines()
    assert sorted(lines) == [rank * 99 for rank in "012" for _ in range(20000)]


def test_bytes_pass_unchanged(box):
    box.write("job.py", r"import os; os.write(1, bytes(range(256)) + b'\r\n\xff')")
    box.run("job.py")
    assert (box.folder / "run0.out").read_bytes() == bytes(range(256)) + b"\r\n\xff"


@pytest.mark.parametrize("flags", [[], ["--tee=3"]])
def test_stalled_reader_does_not_delay_a_signal(box, flags):
    read_end, write_end = os.pipe()
    script = "head -c 3000000 /dev/zero | tr '\\0' '\\n'; sleep 600"
    run = box.start(*flags, "--no-python", "sh", "-c", script, stdout=write_end)
    wait_until(lambda: not select.select([], [write_end], [], 0)[1], "the pipe to fill")
    run.process.terminate()
    assert run.code == 143 and "error[" in run.stderr
    os.close(read_end)
    os.close(write_end)


@pytest.mark.parametrize("read_first", [0, 32 << 10, 160 << 10])
def test_ranks_held_up_by_their_reader_are_not_hung(box, read_first):
    read_end, write_end = os.pipe()
    script = "seq 300000 & sleep 4; touch outlasted; wait"
    run = box.start("--hang-timeout=1", "--no-python", "sh", "-c", script, stdout=write_end)
    wait_until(lambda: not select.select([], [write_end], [], 0)[1], "the pipe to fill")
    os.close(write_end)
    box.wait_until_idle()
    with open(read_end, "rb") as pipe:
        pipe.read(read_first)
        wait_until(lambda: (box.folder / "outlasted").exists() or "error[" in run.stderr, "the timeout to pass")
        assert pipe.read().endswith(b"\n300000\n")
    assert run.code == 0


def test_closed_reader_breaks_the_ranks_pipe_as_under_torchrun(box):
    read_end, write_end = os.pipe()
    os.close(read_end)
    run = box.run("--no-python", "yes", stdout=write_end)
    os.close(write_end)
    assert run.code == 128 + signal.SIGPIPE and "reader of the job's output went away" in run.stderr


def read_slowly(read_end):
    """At about 50 KB/s, to the end."""
    with open(read_end, "rb", buffering=0) as pipe:
        return b"".join(time.sleep(0.02) or chunk for chunk in iter(lambda: pipe.read(1024), b""))


def test_slow_reader_gets_the_last_lines_and_the_report_after_a_signal(box):
    read_end, write_end = os.pipe()
    script = "trap 'echo saved; exit' TERM; seq 40000; touch printed; sleep 600 & wait"
    run = box.start("--no-python", "sh", "-c", script, stdout=write_end, stderr=write_end)
    os.close(write_end)
    wait_until((box.folder / "printed").exists, "the rank to print")
    run.process.terminate()
    assert b"\n40000\nsaved\nerror[" in read_slowly(read_end)


def test_backlog_of_tee_does_not_outlast_a_signal(box):
    read_end, write_end = os.pipe()
    script = "seq 3000000; touch printed; sleep 600"
    run = box.start("--tee=1", "--no-python", "sh", "-c", script, stdout=write_end)
    os.close(write_end)
    wait_until((box.folder / "printed").exists, "the rank to print")
    run.process.terminate()
    assert b":3000000" not in read_slowly(read_end)
    assert run.code == 143 and "only in their log files" in run.stderr


def test_no_output_capture_hands_the_ranks_the_file_itself(box):
    box.write("job.py", "import os; os.fsync(1); print(os.readlink('/proc/self/fd/1'))")
    assert box.run("--no-output-capture", "job.py").stdout == f"{box.folder}/run0.out\n"


def test_daemon_that_has_let_go_of_stdout_does_not_keep_its_reader_waiting(box):
    run = box.start("--no-python", "sh", "-c", "sleep 600 >/dev/null &", stdout=subprocess.PIPE)
    assert run.process.communicate(timeout=PATIENCE)[0] == b""


def test_full_console_disk_does_not_fail_the_job(box):
    with open("/dev/full", "wb") as full:
        assert box.run("--no-python", "seq", 500000, stdout=full).code == 0


def test_full_log_disk_does_not_hang_the_launcher(box):
    need_namespaces()
    mount = ["unshare", "--mount", "sh", "-c", 'mkdir logs && mount -t tmpfs -o size=256k logs logs && exec "$@"', "-"]
    box.write("job.py", "while True: print('x' * 999)")
    run = box.run("--log-dir=logs", "--tee=1", "job.py", prefix=mount)
    assert run.cause["id"] == "disk-full"


def test_filtered_rank_is_still_diagnosed(box):
    box.write("job.py", "import os, time\nassert os.environ['RANK'] == '0', 'hidden'\ntime.sleep(600)")
    run = box.run("--nproc=2", "--local-ranks-filter=0", "job.py")
    assert "Traceback" not in run.stderr
    assert (run.cause["rank"], run.cause["id"]) == (1, "python-exception") and "hidden" in run.cause["summary"]


def test_daemon_of_a_successful_job_can_still_print_and_start_programs(box):
    box.write("daemon.sh", "until [ -e go ]; do sleep 0.01; done; /bin/echo late")
    run = box.run("--no-python", "sh", "-c", "setsid sh daemon.sh &")
    box.write("go", "")
    wait_until(lambda: not box.processes(), "the daemon and its relay to end")
    assert (run.code, run.stdout, run.stderr) == (0, "late\n", "")
