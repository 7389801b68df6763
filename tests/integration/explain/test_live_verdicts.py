"""Verdicts for real Python ranks, and a site's own rules."""

import json
import re

import pytest
from support import ROOT, torch_python

RULES, LINE = re.search(r"(?s)```toml\n(.*?)```.*?```text\n(.*?)```", (ROOT / "docs/diagnosis.md").read_text()).groups()


def fail(box, script, *flags, **options):
    box.write("train.py", script)
    return box.run(*flags, "train.py", **options)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("{'Name': 1}['Rank']", ["KeyError: 'Rank'"]),
        ("open('cuda_out_of_memory.json')", ["FileNotFoundError"]),
        ("raise ConnectionError('database: Connection closed by peer')", ["database"]),
        ("raise RuntimeError('two ' + 'lines:\\n\\tthe ' + 'second')", ["the second"]),
        ("tokens = 3\nassert tokens > 8", ["train.py:2", "assert tokens > 8"]),
        ("try:\n    open('shard-7')\nexcept OSError as e:\n    raise RuntimeError('step') from e", ["shard-7", "step"]),
        ("raise ExceptionGroup('g', [KeyError('a' + 'b'), TypeError('c' + 'd')])", ["'ab'", "TypeError: cd"]),
        (
            "import threading as t\nx = t.Thread(target=lambda: 1 / 0)\nx.start(); x.join(); [][0]",
            ["ZeroDivisionError"],
        ),
    ],
    ids=["key", "file", "database", "lines", "source", "chain", "group", "thread"],
)
def test_an_exception_is_reported_as_itself_and_whole(box, script, words):
    run = fail(box, script)
    assert (run.cause["id"], run.cause["rank"], run.cause["confidence"]) == ("python-exception", 0, "confirmed")
    assert [word for word in words if word not in run.said] == []
    assert "Traceback (most recent call last)" in run.cause["traceback"][0]


@pytest.mark.parametrize("flags", [[], ["--redirects=3", "--log-dir=logs"]], ids=["piped", "files"])
@pytest.mark.parametrize("separator", [", ", "\\n"], ids=["one-line", "many-lines"])
def test_an_exception_of_200_kib_keeps_its_start(box, flags, separator):
    run = fail(box, f"raise ValueError('odd ' + 'keys: ' + '{separator}'.join(['layer.weight'] * 16000))", *flags)
    assert run.cause["id"] == "python-exception" and "odd keys" in run.cause["summary"]


def test_argparse_is_quoted(box):
    box.write("train.py", "import argparse; argparse.ArgumentParser().parse_args()")
    cause = box.run("--nproc-per-node=2", "train.py", "--lr", "0.1").cause
    assert (cause["detail"], cause["fault"]) == ("script-arguments", "program") and "--lr 0.1" in cause["summary"]


def test_a_silent_abort_is_not_put_down_to_our_library(box):
    run = fail(box, "import os; os.abort()")
    assert run.cause["id"] == "abort" and "libddprun" not in json.dumps(run.cause)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"#!/bin/sh\r\ntrue\r\n", "carriage return"), (b"\xef\xbb\xbf#!/bin/sh\ntrue\n", "byte-order mark")],
)
def test_a_first_line_from_windows_is_named(box, content, words):
    box.write("job.sh", "", executable=True).write_bytes(content)
    assert words in box.run("--no-python", "./job.sh").cause["summary"]


def test_a_rank_that_breaks_a_limit_of_the_store_is_told_so(box):
    script = """
        import os, torch.distributed as dist
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        store.set("k" * 100_000, "v")
        store.get("other")
    """
    run = fail(box, script, python=torch_python())
    assert run.cause["id"] == "store-limit" and "the limit is 64 KiB" in run.said


def test_secrets_stay_out_of_what_ddprun_writes_but_not_out_of_the_ranks_output(box):
    run = fail(box, "raise OSError('postgres://ml:' + 'hunter' + '22@db/runs')", "--termination-log=last")
    ours = json.dumps(run.report) + (box.folder / "last").read_text() + run.stderr.split("error[")[1]
    assert "ml:***@db" in ours and "hunter22" not in ours and "hunter22" in run.stderr


def test_the_manuals_rules_work_for_runs_explain_and_doctor(box):
    env = {"DDPRUN_RULES": box.write("site.toml", RULES)}
    assert fail(box, f"import sys; sys.exit({LINE!r})", env=env).cause["id"] == "scratch-expired"
    assert "bigmem" in fail(box, "raise MemoryError", env=env).cause["fixes"][0]
    assert "error[scratch-expired]" in box.run("explain", box.write("job.log", LINE), env=env).stdout
    assert "ws_extend" in box.run("explain", "scratch-expired", env=env).stdout
    assert "bad-rules" not in box.run("doctor", env=env).stdout
    box.write("site.toml", RULES.replace("expires in 3 days", "has expired").replace('sample = "work', 'sample = "'))
    doctor = box.run("doctor", env=env).stdout
    assert "site.toml:1: the sample gives nonzero-exit" in doctor and "the near miss gives scratch-expired" in doctor


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# ours\n[[cause]\n", "site.toml:2: "),
        ("[cause]\nid = 'a'\n", "site.toml:1: write each rule as [[cause]]"),
        ("[[cause]]\nid = 'a'\nphrase = 'text'\n", "site.toml:3: unknown key phrase"),
        ("[[cause]]\nid = 'a'\n", "site.toml:1: this rule has no headline"),
        ("[[cause]]\nid = 'a'\nheadline = 'h'\nphrases = 'text'\n", "site.toml:4: phrases must be a list"),
        ("[[cause]]\nid = 'a'\nheadline = 'h'\nphrases = ['OOM']\n", "four ASCII letters"),
        ("[[cause]]\nid = 'hang'\nheadline = 'h'\nphrases = []\n", "another cause has this id"),
        ("[[advice]]\nid = 'absent'\nfixes = []\n", "site.toml:1: there is no cause absent"),
        ("a." * 100_000 + "a = 1", "over 500 dots"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=["syntax", "table", "key", "missing", "type", "phrase", "id", "advice", "deep", "large"],
)
def test_a_bad_file_of_rules_is_named_and_fails_no_job(box, text, message):
    box.write("site.toml", text)
    box.write("good.toml", "\ufeff" + RULES.replace("\n", "\r\n"))
    env = {"DDPRUN_RULES": "absent.toml:site.toml:good.toml"}
    run = box.run("--preflight=strict", "--no-python", "true", env=env)
    assert run.code == 0 and message in run.stderr and "absent.toml: No such file" in run.stderr
    assert box.run("explain", "scratch-expired", env=env).code == 0
