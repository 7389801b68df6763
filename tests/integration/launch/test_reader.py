"""The reader of collectives runs in every rank, and must never harm one."""

import json
from textwrap import dedent

import pytest
from support import Workspace, torch_python, wait_until

HEAD = """
import ctypes, os, sys, time
torch = ctypes.CDLL(os.environ["STANDINS"] + "/libtorch_cpu.so")
def threads():
    return sorted(open(f"/proc/self/task/{task}/comm").read().strip() for task in os.listdir("/proc/self/task"))
def wait_until(holds):
    while not holds():
        time.sleep(0.005)
"""


@pytest.fixture(scope="module")
def standins(tmp_path_factory):
    box = Workspace(tmp_path_factory.mktemp("recorders"))
    for name, *flags in [
        ("libtorch_cpu.so", "-DDUMP=dump_fr_trace_json"),
        ("libtorch_cuda.so", "-DDUMP=dump_nccl_trace_json", "-D_GLIBCXX_USE_CXX11_ABI=0"),
    ]:
        box.compile(name, "recorder.cpp", "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags, compiler="g++")
    return box.folder


@pytest.fixture
def start(box, standins):
    def start(script, *flags, **env):
        box.write("train.py", HEAD + dedent(script))
        return box.start("--preflight=off", *flags, "train.py", env={"STANDINS": standins} | env)

    return start


def collectives(box, run):
    jobs = json.loads(box.run("status", "--json", "--collectives").stdout)["jobs"]
    return next(" ".join(each["description"] for each in job["collectives"]) for job in jobs if job["pid"] == run.pid)


@pytest.mark.parametrize("flag", ["--watch=off", "--no-collective-reader", "--no-crash-capture"])
def test_there_is_no_thread_until_torch_uses_the_network_and_none_when_it_is_off(start, flag):
    script = """
        import socket
        socket.create_server(("127.0.0.1", 0))
        print(len(threads()), torch.join_group(), "ddprun-reader" in threads())
    """
    run = start(script, flag)
    assert (run.code, run.stdout.split()) == (0, ["1", "0", str(flag == "--watch=off")])


@pytest.mark.parametrize("status", [0, 3])
def test_an_exit_in_the_middle_of_a_dump_keeps_its_status(start, status):
    script = f"torch.join_group()\nwait_until(torch.is_locked)\nsys.exit({status})"
    assert start(script, "--watch=1").code == status


def test_a_forked_child_gets_neither_the_recorders_lock_nor_the_socket(start):
    script = """
        before = len(os.listdir("/proc/self/fd"))
        torch.join_group()
        for _ in range(5):
            wait_until(torch.is_locked)
            if os.fork() == 0:
                os._exit(torch.is_locked() + len(os.listdir("/proc/self/fd")) - before)
            assert os.wait()[1] == 0
        if os.fork() == 0:
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        calls = torch.count_calls()
        wait_until(lambda: torch.count_calls() > calls)
    """
    run = start(script, "--watch=1")
    assert run.code == 0, run.stderr


def test_an_exception_inside_the_call_is_reported_and_the_rank_goes_on(box, start):
    script = "torch.join_group()\nprint('joined')\nwait_until(lambda: os.path.exists('end'))"
    run = start(script, "--watch=1", RECORDER_THROWS="1")
    run.wait_for("joined")
    assert collectives(box, run) == "no record from rank 0: torch could not write out its record"
    box.write("end", "")
    assert (run.code, run.stderr) == (0, "")


def test_a_descriptor_that_the_program_has_taken_over_is_left_alone(start):
    script = """
        import socket
        torch.join_group()
        wait_until(torch.count_calls)
        os.closerange(3, 100)
        pairs = [socket.socketpair() for _ in range(10)]
        wait_until(lambda: "ddprun-reader" not in "".join(os.popen(f"cat /proc/{os.getpid()}/task/*/comm")))
        for one, other in pairs:
            one.send(b"a"), other.send(b"b")
            assert (one.recv(100), other.recv(100)) == (b"b", b"a")
    """
    run = start(script, "--watch=1")
    assert run.code == 0, run.stderr


def test_entries_that_query_the_gpu_are_read_only_once_the_rank_stands_still(box, start):
    script = """
        nccl = ctypes.CDLL(os.environ["STANDINS"] + "/libtorch_cuda.so")
        torch.join_group()
        wait_until(lambda: torch.count_calls_for_entries() > 1)
        assert nccl.count_calls() > 0 == nccl.count_calls_for_entries()
        del os.environ["RECORDER_MOVES"]
        wait_until(nccl.count_calls_for_entries)
        print("read")
        wait_until(lambda: os.path.exists("end"))
    """
    run = start(script, "--nproc=2", "--watch=2", RECORDER_MOVES="1")
    run.wait_for("read", 2)
    wait_until(lambda: collectives(box, run) == "ranks 0-1 wait in broadcast #1", "the records")
    box.write("end", "")
    assert run.code == 0


def test_a_huge_record_is_not_written_out(box, start):
    run = start("torch.join_group()\nprint('joined')\ntime.sleep(600)", TORCH_FR_BUFFER_SIZE="1000000")
    run.wait_for("joined")
    assert "above 20000" in collectives(box, run)


def test_a_torch_without_a_recorder_gets_no_thread(box):
    script = (
        "import torch.distributed as dist\ndist.init_process_group('gloo')\nprint('joined', threads())\ntime.sleep(600)"
    )
    box.write("train.py", HEAD.replace("torch = ", "# ") + script)
    run = box.start("train.py", python=torch_python("1.11"))
    run.wait_for("joined")
    assert "ddprun-reader" not in run.stdout and "no flight recorder" in collectives(box, run)


@pytest.mark.parametrize("flags", [[], pytest.param(["--preload=torch"], marks=pytest.mark.slow)])
def test_real_groups_are_made_used_and_destroyed_beside_forked_workers_while_it_polls(box, flags):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        assert "ddprun-reader" in threads()
        began = time.monotonic()
        enough = torch.zeros(1)
        while not enough:
            group = dist.new_group()
            loader = torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork")
            for batch in loader:
                total = batch.clone()
                dist.all_reduce(total, group=group)
                assert total == 2 * batch
            enough += time.monotonic() > began + 3
            dist.all_reduce(enough)
            dist.destroy_process_group(group)
        del group
        dist.destroy_process_group()
    """
    box.write("train.py", HEAD.replace("torch = ", "# ") + dedent(script))
    run = box.run("--nproc=2", "--watch=2", *flags, "train.py", python=torch_python())
    assert run.code == 0 and "warning[stall]" not in run.stderr, run.stderr
