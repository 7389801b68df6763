"""Slips of the hand, as a real shell delivers them."""

import pytest
from support import DDPRUN

STRICT = """
    import argparse
    parser = argparse.ArgumentParser()
    for flag in ("--lr", "--sep", "--master_port"):
        parser.add_argument(flag)
    parser.add_argument("--fp16", action="store_true")
    parser.parse_args()
"""


def typed(box, line):
    return box.run("-c", f"exec {DDPRUN} {line}", program="sh")


@pytest.mark.parametrize(
    ("line", "cause", "words", "corrected"),
    [
        ("--nproc=2 \\ \n job.py", "script-not-found", "backslash", "ddprun --nproc=2 \\"),
        ("--nproc 2\\ \n job.py", "bad-usage", "backslash", "ddprun --nproc 2 \\"),
        ("--nproc=2 \\ --nnodes=1 job.py", "script-not-found", "backslash", "ddprun --nproc=2 --nnodes=1 job.py"),
        ("job.py --fp16 \\ \n --lr 1", "argument-slip", "backslash", "ddprun job.py --fp16 \\"),
        ("job.py \\ --lr 1", "argument-slip", "backslash", "ddprun job.py --lr 1"),
        ("\u2013nproc=2 job.py \u2014lr 1", "script-not-found", "dash", "ddprun --nproc=2 job.py --lr 1"),
        ("--nproc\u2011per-node 2 job.py", "bad-usage", "dash", "ddprun --nproc-per-node 2 job.py"),
        ("--nproc\u00a02 job.py", "bad-usage", "no-break space", "ddprun --nproc 2 job.py"),
        ("job.py \u2013lr=1", "argument-slip", "dash", "ddprun job.py --lr=1"),
        ("--nproc_per_node=$NONE job.py", "bad-usage", "unset", "ddprun --nproc_per_node=N job.py"),
        ("--nproc $NONE job.py --lr 1", "bad-usage", "unset", "ddprun --nproc=N job.py --lr 1"),
        ("--node-rank $NONE --nproc 2 job.py", "bad-usage", "unset", "ddprun --node-rank=N --nproc 2 job.py"),
        ("--nnodes 2 --rdzv-endpoint $NONE:1 job.py", "bad-usage", "unset", "--rdzv-endpoint=HOST[:PORT] job.py"),
        ('"$NONE" job.py', "script-not-found", "unset", "ddprun job.py"),
        ("job.py --lr $NONE --fp16", "argument-slip", "unset", "ddprun job.py --lr=VALUE --fp16"),
        ("job.py --nproc_per_node=2", "argument-slip", "before the script", "ddprun --nproc_per_node=2 job.py"),
        ("--num_processes 2 job.py", "bad-usage", "accelerate", "ddprun --nproc 2 job.py"),
        ("--num_gpus=2 job.py", "bad-usage", "DeepSpeed", "ddprun --nproc 2 job.py"),
        ("python job.py", "script-not-found", "takes its place", "ddprun job.py"),
        ("--nproc 2 $(command -v python) job.py", "script-not-found", "PYTHON_EXEC=/", "ddprun --nproc 2 job.py"),
        ("-m job --tee 3 --lr 1", "argument-slip", "before the script", "ddprun --tee 3 -m job --lr 1"),
    ],
)
def test_a_slip_gets_its_cause_and_the_corrected_command(box, line, cause, words, corrected):
    box.write("job.py", STRICT)
    run = typed(box, line)
    assert run.code != 0
    assert run.cause["id"] == cause
    assert words in run.stderr
    assert corrected + "\n" in run.stderr
    assert run.cause["fixes"][0].endswith(corrected)


@pytest.mark.parametrize("line", ["--master_port 1", "--sep ' '", "--sep \u2013", "--sep \u2014x", "--sep 'a\u00a0b'"])
def test_what_the_script_takes_is_no_slip(box, line):
    box.write("job.py", STRICT)
    run = typed(box, "job.py " + line)
    assert (run.code, run.stderr) == (0, "")


@pytest.mark.parametrize(
    "line", ["--master_port 1 --bogus", "--lr -1e-3", "--sep ' ' --bogus", "--master_port 1 --master_port_x"]
)
def test_another_complaint_is_not_put_down_to_a_slip(box, line):
    box.write("job.py", STRICT)
    assert typed(box, "job.py " + line).cause["id"] == "nonzero-exit"


@pytest.mark.parametrize("line", ["--nproc_per_node=2", "\u2013lr=1", "a=1 \\ \n b=2"])
def test_a_script_that_ignores_a_slip_runs_with_a_warning(box, line):
    box.write("job.py", "import sys; sys.exit(3)")
    run = typed(box, "job.py " + line)
    assert (run.code, run.cause["id"]) == (3, "nonzero-exit")
    assert "warning[suspect-argument]" in run.stderr


def test_python_before_the_script_is_named_beside_a_folder_of_that_name(box):
    box.write("python/library.py", "")
    assert "ddprun job.py\n" in typed(box, "python job.py").stderr
    box.write("python/__main__.py", "print('ran')")
    assert typed(box, "python job.py").stdout == "ran\n"


def test_help_and_version_are_words_too_unless_a_script_has_that_name(box):
    for word, flag in (("help", "--help"), ("version", "--version"), ("help explain", "explain --help")):
        run = typed(box, word)
        assert (run.code, run.stdout) == (0, typed(box, flag).stdout)
    box.write("help", "print('ran')")
    assert typed(box, "help").stdout == "ran\n"
