"""What a module makes at import is each forked rank's own, or else the module is left to the ranks."""

import pytest
from support import torch_python

# `witness` is preloaded beside `data` throughout, and the ranks say which of the two they found imported.
JOB = """
import os, sys
found = [name for name in ("data", "witness") if name in sys.modules]
{before}
import data
os.write(1, f"{{'+'.join(found)}} {{{show}}}\\n".encode())
"""


def launch(box, module, show="0", before="", flags=(), arguments=(), folder="own", **options):
    """The modules that were preloaded, what each rank showed, and the run."""
    box.write(f"{folder}/data.py", module)
    box.write("site-packages/witness.py", "")
    box.write("job.py", JOB.format(before=before, show=show))
    env = {"PYTHONPATH": f"{box.folder}/own:{box.folder}/site-packages"} | options.pop("env", {})
    run = box.run("--nproc=2", "--preload=data,witness", *flags, "job.py", *arguments, env=env, **options)
    assert run.code == 0, run.stderr
    found, shown = zip(*(line.split(" ", 1) for line in run.stdout.splitlines()), strict=True)
    assert len(set(found)) == 1
    return found[0], sorted(shown), run


DIFFERENT_IN_EACH_RANK = {
    "bytes": ("import os; value = os.urandom(8).hex()", "random numbers"),
    "uuid": ("import uuid; value = uuid.uuid4()", "random numbers"),
    "global draw": ("import random; value = random.random()", "random numbers"),
    "draw, then seed": ("import random; value = random.random(); random.seed(1)", "random numbers"),
    "own draw": ("import random; value = random.Random().randrange(1 << 60)", "random numbers"),
    "pid": ("from os import getpid; value = getpid()", "process id"),
    "seed from the clock": ("import random, time; random.seed(time.time_ns()); value = random.random()", "clock"),
    "date": ("import datetime; value = datetime.datetime.now()", "clock"),
    "temporary folder": ("import tempfile; kept = tempfile.TemporaryDirectory(); value = kept.name", "temporary"),
    "socket": ("import socket; s = socket.create_server(('127.0.0.1', 0)); value = s.getsockname()", "socket:"),
    "pipe": ("import os; value = os.fstat(os.pipe()[0]).st_ino", "pipe:"),
    "variable": ("import os; value = os.getenv('TORCHELASTIC_ERROR_FILE')", "reads TORCHELASTIC_ERROR_FILE"),
    "variable as bytes": ("import os; value = os.environb.get(b'RANK')", "reads RANK"),
    "all variables": ("import os; value = dict(os.environ).get('RANK')", "whole environment"),
    "program": ("import subprocess; value = subprocess.getoutput('echo $RANK')", "runs a program"),
    "arguments": ("import sys; value = sys.argv[1]", "arguments"),
}


@pytest.mark.parametrize(("module", "reason"), DIFFERENT_IN_EACH_RANK.values(), ids=DIFFERENT_IN_EACH_RANK)
def test_module_whose_value_differs_between_cold_ranks_is_left_out(box, module, reason):
    found, shown, run = launch(box, module, "data.value", arguments=["${local_rank}"])
    assert (found, len(set(shown))) == ("witness", 2)
    assert run.stderr.count("leaving out data: ") == 1 and reason in run.stderr and "cold" not in run.stderr
    assert not list(box.folder.glob("tmp*"))


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("log = open('log', 'w')", "writes to"),
        ("import fcntl; file = open(__file__); fcntl.flock(file, fcntl.LOCK_SH)", "holds a lock"),
        ("import mmap; memory = mmap.mmap(-1, 1)", "shared memory"),
        ("import os; console = os.dup(2)", "open"),
        ("import os; os.dup2(os.open('/dev/null', os.O_WRONLY), 2)", "descriptor 2"),
        ("import os; os.chdir('/')", "working folder"),
        ("import signal; signal.alarm(600)", "timer"),
        ("import subprocess; child = subprocess.Popen('true')", "child process"),
        ("import os; os.environ['MASTER_PORT'] = '1'", "sets MASTER_PORT"),
        ("import secrets; key = secrets.token_hex()", "random numbers"),
    ],
)
def test_installed_package_that_leaves_what_a_fork_would_share_is_left_out(box, module, reason):
    found, _, run = launch(box, module, folder="site-packages")
    assert found == "witness" and reason in run.stderr


def test_installed_package_may_look_at_the_clock_and_its_surroundings(box):
    module = "import os, subprocess, time; facts = time.time(), os.getpid(), dict(os.environ), subprocess.run('true')"
    found, _, run = launch(box, module, folder="site-packages")
    assert (found, run.stderr) == ("data+witness", "")


def test_ordinary_module_of_the_job_is_preloaded(box):
    module = """
        import argparse, dataclasses, logging, os, pathlib, sys, tempfile
        logging.getLogger().addHandler(logging.FileHandler("log"))
        logging.getLogger().warning("imported")
        here, scratch = pathlib.Path(__file__).resolve(), tempfile.gettempdir()
        home, arguments = os.getenv("HOME"), sys.argv
        tempfile.TemporaryDirectory().cleanup()
    """
    show = "data.logging.warning('rank') or data.arguments[1]"
    found, shown, run = launch(box, module, show, arguments=["${local_rank}"])
    assert (found, shown, run.stderr) == ("data+witness", ["0", "1"], "")
    assert (box.folder / "log").read_text().split() == ["imported", "rank", "rank"]


def test_own_generators_are_fresh_unless_they_were_seeded(box):
    module = "import random; fresh, seeded = random.Random(), random.Random(5); seeded.random()"
    found, shown, _ = launch(box, module, "data.fresh.random(), data.seeded.random()")
    fresh, seeded = zip(*map(eval, shown), strict=True)
    assert (found, len(set(fresh)), set(seeded)) == ("data+witness", 2, {0.7417869892607294})


def test_each_rank_reads_an_open_file_from_where_the_import_stopped(box):
    box.write("lines", "first\nsecond\nthird\n")
    found, shown, _ = launch(box, "file = open('lines', 'rb', 0); file.readline()", "data.file.readline()")
    assert (found, shown) == ("data+witness", [r"b'second\n'"] * 2)


@pytest.mark.parametrize(
    ("module", "show", "found", "values"),
    [
        ("torch.manual_seed(0x5DEECE66D)", "data.torch.initial_seed() == 0x5DEECE66D or os.getpid()", "data+", 1),
        ("generator = numpy.random.default_rng()", "data.generator.random()", "", 2),
        ("value = numpy.random.rand(); numpy.random.seed(1)", "data.value", "", 2),
        ("value = torch.rand(4).tolist(); torch.manual_seed(1)", "data.value", "", 2),
        ("value = torch.Generator().seed()", "data.value", "", 2),
    ],
)
def test_generators_of_torch_and_numpy(box, module, show, found, values):
    imports = "import torch" if "torch" in module else "import numpy"
    preloaded, shown, _ = launch(box, f"{imports}\n{module}", show, python=torch_python("1.11"))
    assert (preloaded, len(set(shown))) == (found + "witness", values)


def test_seed_of_an_import_still_comes_after_the_scripts(box):
    _, shown, run = launch(box, "import random; random.seed(5)", "random.random()", "import random; random.seed(6)")
    assert shown == ["0.6229016948897019"] * 2 and "seeds a generator" in run.stderr


@pytest.mark.parametrize(
    "before",
    [
        "os.environ['COLOUR'] = 'red'",
        "os.environ.setdefault('COLOUR', 'red')",
        "os.environ.update(COLOUR='red')",
        "def set_up(): os.environ['COL' + 'OUR'] = 'red'\nset_up()",
        "from settings import colours",
    ],
)
def test_variable_that_the_script_sets_before_an_import_reaches_it(box, before):
    box.write("settings/__init__.py", "")
    box.write("settings/colours.py", "from . import red")
    box.write("settings/red.py", "from os import environ; environ['COLOUR'] = 'red'")
    _, shown, run = launch(box, "import os; value = os.getenv('COLOUR')", "data.value", before)
    assert shown == ["red"] * 2 and "the script sets" in run.stderr


@pytest.mark.parametrize(
    "before",
    [
        "os.environ['NCCL_DEBUG'] = 'INFO'",
        "os.environ['COLOUR'] = 'red'",
        "import data, witness; os.environ['SHAPE'] = 'round'",
        "sys.path.append('/absent')",
    ],
)
def test_what_cannot_matter_to_an_import_leaves_it_preloaded(box, before):
    assert launch(box, "", before=before, env={"COLOUR": "red"})[0] == "data+witness"


def test_script_may_put_another_copy_of_the_module_first(box):
    box.write("vendored/data.py", "value = 'vendored'")
    assert launch(box, "value = 'plain'", "data.value", "sys.path.insert(0, 'vendored')")[1] == ["vendored"] * 2


@pytest.mark.parametrize("looks", ["os.path.getsize('checkpoint')", "sum(1 for line in open('checkpoint'))"])
def test_restart_sees_the_files_that_the_last_attempt_wrote(box, looks):
    box.write("checkpoint", "")
    box.write("state.py", f"import os; resumes = bool({looks})")
    box.write(
        "job.py",
        """
        import sys
        preloaded = "state" in sys.modules
        import state
        print(preloaded, state.resumes, file=open("checkpoint", "a"), flush=True)
        sys.exit(not state.resumes)
        """,
    )
    assert box.run("--preload=state", "--max-restarts=1", "job.py").code == 0
    assert (box.folder / "checkpoint").read_text() == "True False\nTrue True\n"
