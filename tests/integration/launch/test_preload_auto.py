"""--preload auto takes the script's imports, as far as no rank could tell."""

import os
import signal
from textwrap import dedent

import pytest
from kit import processes
from support import torch_python, wait_until

LIBRARIES = {
    "first.py": "import os; COLOUR = os.getenv('COLOUR')",
    "second.py": "",
    "lazy/__init__.py": """
        import importlib
        def __getattr__(name):
            if name not in ("Thing", "Other"):
                raise AttributeError(name)
            return importlib.import_module(f"lazy.{name.lower()}").make
    """,
    "lazy/thing.py": "make = dict",
    "lazy/other.py": "make = dict",
    "ranked.py": "import os, first; RANK = os.environ['RANK']",
    "patcher.py": "import os; os.environ['COLOUR'] = os.getenv('RANK', ''); import first",
    "threaded.py": "import threading, time, first; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    "circle/__init__.py": "from . import one",
    "circle/one.py": "import first; from circle import two",
    "circle/two.py": "import circle.one",
}
# Each rank says which of them it found imported.
FOUND = """\
import sys
print(sorted({%s} & set(sys.modules)), end=";")
"""


def launch(box, script, folder="own", flags=(), entry=("job.py",), **options):
    for name, text in LIBRARIES.items():
        box.write(f"{folder}/{name}", text)
    names = [name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in LIBRARIES]
    box.write("job.py", FOUND % ", ".join(map(repr, names)) + dedent(script))
    env = {"PYTHONPATH": box.folder / folder} | options.pop("env", {})
    run = box.run("--preload=auto", *flags, *entry, env=env, **options)
    assert run.code == 0, run.stderr
    return " ".join(eval(run.stdout.split(";")[0])), run


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("import first\nfrom second import *", "first second"),
        ("from lazy import Thing", "lazy lazy.thing"),
        ("import lazy as l\nl.Thing()\nl.Other()", "lazy lazy.thing"),
        ("import lazy\ndef unused(): lazy.Thing", "lazy"),
        ("def main():\n import first\nif __name__ == '__main__':\n main()\n import second", "first second"),
        ("def unused():\n import first\nimport second", "second"),
        ("import typing\nif typing.TYPE_CHECKING:\n import first\nimport second", "second"),
        ("try:\n import absent\nexcept ImportError:\n import first\nimport second", "first second"),
        ("try:\n import first\nexcept ImportError:\n import second", "first"),
        ("import logging, os\nlog = logging.getLogger()\nN = int(os.getenv('RANK'))\nimport first", "first"),
        ("import dataclasses\n@dataclasses.dataclass\nclass A:\n n: int = 1\nimport first", "first"),
        ("import os\nos.environ['NCCL_DEBUG'] = 'INFO'\nimport first", "first"),
        ("import circle", "circle circle.one circle.two first"),
    ],
)
def test_imports_are_found_where_the_script_would_make_them(box, script, found):
    preloaded, run = launch(box, script)
    assert (preloaded, run.stderr) == (found, "")


@pytest.mark.parametrize(
    "statement",
    [
        "os.environ['COLOUR'] = 'red'",
        "from os import environ as e; e.update(COLOUR='red')",
        "def set_up(): os.putenv('COLOUR', 'red')\nset_up()",
        "sys.path.insert(0, 'vendored')",
        "sys.path.append('vendored')",
        "path = sys.path; path += ['vendored']",
        "sys.modules['absent'] = None",
        "sys.argv.append('--fast')",
        "os.chdir('.')",
        "first.COLOUR = 'red'",
        "open('settings', 'w').close()",
        "import warnings; warnings.simplefilter('error')",
        "import random; random.seed(1)",
        "if os.getenv('COLOUR'): import lazy",
    ],
)
def test_search_ends_in_silence_at_what_a_later_import_could_see(box, statement):
    preloaded, run = launch(box, f"import os, first\n{statement}\nimport second")
    assert (preloaded, run.stderr) == ("first", "")


@pytest.mark.parametrize("folder", ["own", "site-packages"])
@pytest.mark.parametrize("module", ["ranked", "threaded"])
def test_unsafe_module_costs_neither_what_it_imports_nor_what_follows(box, module, folder):
    preloaded, run = launch(box, f"import {module}, second", folder)
    assert preloaded == "first second"
    assert run.stderr.count("\n") == 1 and f"leaving out {module}: " in run.stderr


@pytest.mark.parametrize("folder", ["own", "site-packages"])
def test_nothing_overtakes_a_left_out_module_that_sets_a_variable(box, folder):
    assert launch(box, "import patcher, first\nassert first.COLOUR == '0'", folder)[0] == ""


def test_named_module_that_is_left_out_leaves_its_dependencies_and_repeats_no_import(box):
    box.write("site-packages/counted.py", "open('imports', 'a').write('x')")
    flags = ["--preload=counted,ranked,threaded,second"]
    assert launch(box, "", "site-packages", flags)[0] == "first second"
    assert (box.folder / "imports").read_text() == "x"


def test_own_module_does_not_run_on_as_a_rank_that_it_is_not(box):
    box.write("train.py", "import os\nrank = os.getenv('RANK', 'none')\nopen('ran', 'a').write(rank)")
    launch(box, "import train")
    assert (box.folder / "ran").read_text() == "0"


def test_seed_of_an_import_comes_after_the_scripts_draw(box):
    box.write("seeder.py", "import random; random.seed(5)")
    _, run = launch(box, "import random\nrandom.random()\nimport seeder\nprint(random.random())")
    assert run.stdout.endswith(";0.6229016948897019\n")


def test_own_module_may_look_into_the_script(box):
    box.write("settings.py", "import __main__; SIZE = getattr(__main__, 'SIZE', 0)")
    assert launch(box, "SIZE = 3\nimport settings\nprint(settings.SIZE)")[1].stdout.endswith(";3\n")


def test_module_of_a_package_is_followed_through_relative_imports(box):
    box.write("app/__init__.py", "")
    box.write("app/parts.py", "import second")
    box.write("app/__main__.py", FOUND % "'second', 'app.parts'" + "from . import parts")
    assert launch(box, "", entry=["-m", "app"])[0] == "app.parts second"


def test_restart_imports_afresh_only_from_the_first_module_that_reads_files(box):
    box.write("heavy.py", "open('imports', 'a').write('x')")
    box.write("state.py", "import os; attempts = os.path.getsize('checkpoint')")
    box.write("checkpoint", "")
    box.write("job.py", "import heavy, state\nopen('checkpoint', 'a').write('x')\nexit(state.attempts < 2)")
    assert box.run("--preload=auto", "--max-restarts=2", "job.py").code == 0
    assert [(box.folder / name).read_text() for name in ("imports", "checkpoint")] == ["x", "xxx"]
    wait_until(lambda: not box.processes(), "the preloading processes to end")


def test_next_ranks_are_forked_ahead_and_take_no_signal_of_the_attempt_before(box):
    box.write("job.py", "import os, time\nprint('pid', os.getpid())\nwhile not os.path.exists('go'): time.sleep(0.01)")
    run = box.start("--preload=auto", "--max-restarts=1", "job.py")
    run.wait_for("\n")
    rank = int(run.stdout.split()[1])

    def waiting():
        children = [pid for pid in box.processes() if getattr(processes.stat(pid), "parent", 0) == run.pid]
        return [pid for pid in children if os.getpgid(pid) != os.getsid(pid)]

    wait_until(waiting, "a rank to be forked ahead")
    [ahead] = waiting()
    os.kill(ahead, signal.SIGUSR1)
    os.kill(rank, signal.SIGKILL)
    run.wait_for(f"pid {ahead}\n")
    box.write("go", "")
    assert run.code == 0 and "left running" not in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("change", "found"), [("", "True"), ("os.environ['TORCH_LOGS'] = ''", "False")])
def test_what_an_optimizer_imports_is_preloaded_unless_the_script_sets_a_variable(box, change, found):
    script = f"import os, sys, torch\nprint('torch._dynamo' in sys.modules)\ntorch.zeros(1)\n{change}\n"
    box.write("job.py", script + "def train(): torch.optim.SGD([])")
    run = box.run("--preload=auto", "job.py", python=torch_python())
    assert (run.stdout, run.stderr) == (f"{found}\n", "")


@pytest.mark.parametrize(
    "module",
    ["import sys; sys.argv.remove('--debug')", "import os, sys; os.mkdir('out'); os.environ['RANK']; sys.argv.pop()"],
)
def test_what_a_module_does_to_the_arguments_or_the_disk_happens_once(box, module):
    box.write("setup_job.py", module)
    box.write("job.py", "import sys, setup_job; assert sys.argv == ['job.py'], sys.argv")
    run = box.run("--preload=auto", "job.py", "--debug")
    assert run.code == 0, run.stderr
