"""ddprun explain, on logs, folders, saved reports and cause ids."""

import bz2
import gzip
import json
import lzma
import os
import pty
import resource
import subprocess
import sys

import pytest
from support import DDPRUN, PATIENCE, ROOT, need

LOGS = ROOT / "tests" / "saved_logs" / "logs"
SAVED_REPORT = ROOT / "tests" / "unit" / "diagnosis" / "report-schema-1.json"
MIB = 1 << 20
VICTIM = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer\n"


def explain(*arguments, stdin=b"", **options):
    command = [DDPRUN, "explain", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE, **options)


def cause_of(*arguments, **options):
    done = explain("--json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["root_cause"]


def test_every_labelled_log_gets_its_cause_and_rank():
    done = subprocess.run([sys.executable, LOGS.parent / "score.py", DDPRUN], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("log", sorted(LOGS.iterdir()), ids=lambda log: log.stem)
def test_a_saved_log_gets_its_expected_report(log):
    expected = LOGS.parent / "expected" / f"{log.stem}.txt"
    report = explain("-", stdin=log.read_bytes()).stdout
    if os.environ.get("DDPRUN_REWRITE"):
        expected.write_bytes(report)
    assert report.decode() == expected.read_text(), "if that is meant, run this test with DDPRUN_REWRITE=1"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("vgpu-segv-under-spawn", ["vgpu-fault", "child process of rank 0", "mp.spawn", "only delay"]),
        ("gpu-count-script-narrows-list", ["ranks 1-2", "saw only 1 GPU", "overwrites CUDA_VISIBLE_DEVICES"]),
        ("sigbus-on-every-rank", ["full /dev/shm", "memory-mapped", "df -h /dev/shm"]),
        ("cublas-then-segv-one-line", ["cublas-failure", "CUBLAS: execution failed"]),
        ("illegal-access-paddle", ["cuda-illegal-access", "all_reduce_op_handle"]),
    ],
)
def test_the_answer_says_what_the_reporter_needed(log, words):
    text = explain(LOGS / f"{log}.log").stdout.decode()
    assert [word for word in words if word not in text] == []
    assert text.count("\n") <= 24


def test_several_files_are_one_job(box):
    first = box.write("node0.log", VICTIM)
    second = box.write("node1.log", "[rank9]: OSError: [Errno 122] Disk quota exceeded\n")
    assert cause_of(first)["id"] == "peer-lost"
    for files in [(first, second), (second, first), (box.folder,)]:
        cause = cause_of(*files)
        assert (cause["id"], cause["rank"]) == ("disk-full", 9)


def test_a_log_folder_is_read_for_its_last_attempt_and_not_its_code(box):
    box.write("logs/none_ab/attempt_2/0/stderr.log", "RuntimeError: CUDA out of memory\n")
    box.write("logs/none_ab/attempt_10/0/stderr.log", VICTIM)
    box.write("logs/none_ab/attempt_10/1/stderr.log", "KeyError: 'lr'\n")
    box.write("logs/train.py", "# an illegal memory access was encountered\n")
    os.mkfifo(box.folder / "logs" / "pipe.log")
    (box.folder / "logs" / "loop").symlink_to(box.folder / "logs")
    assert cause_of(box.folder / "logs")["summary"] == "local rank 1 raised KeyError: 'lr'"


def test_no_cause_is_invented():
    healthy = b"WARNING: CUDA out of memory, retrying\nstep 1 loss 0.5\n"
    assert b"No failure found in 2 lines" in explain("-", stdin=healthy).stdout
    assert cause_of("-", stdin=healthy) is None


@pytest.mark.parametrize(("module", "program"), [(gzip, "gzip"), (bz2, "bzip2"), (lzma, "xz")])
def test_a_compressed_log_reads_as_the_plain_one(box, module, program):
    need(program)
    log = (LOGS / "cuda-oom-rank6.log").read_bytes()
    packed = module.compress(log[:500]) + module.compress(log[500:])
    box.write("logs/.hidden/job.log.gz", "").write_bytes(packed)
    assert cause_of("-", stdin=packed) == cause_of(box.folder / "logs") == cause_of("-", stdin=log)


def test_an_input_that_cannot_be_read_is_named_and_leaves_doubt(box):
    box.write("logs/node0.log", "[rank0]: OSError: [Errno 122] Disk quota exceeded\n")
    assert cause_of(box.folder / "logs")["confidence"] == "confirmed"
    box.write("logs/node1.log", "").write_bytes(bytes(range(32)) * 20)
    done = explain(box.folder / "logs")
    assert done.returncode == 0 and b"node1.log: it is binary" in done.stderr and b"likely" in done.stdout
    box.write("logs/node0.log", "all is well\n")
    assert explain(box.folder / "logs").returncode == 1


def test_one_culprit_is_found_among_16384_ranks():
    lines = [f"[rank{rank}]: " + ("KeyError: 1\n" if rank == 12345 else VICTIM) for rank in range(16384)]
    assert cause_of("-", stdin="".join(lines).encode())["rank"] == 12345


def wrapped(text):
    return "".join(line[at : at + 80] + "\n" for line in text.splitlines() for at in range(0, len(line) or 1, 80))


FORMS = {
    "wrapped": wrapped,
    "labelled": lambda text: "".join(f"0: {line}\n" for line in text.split("\n")),
    "docker": lambda text: "".join(json.dumps({"log": line + "\n"}) + "\n" for line in text.split("\n")),
    "notebook": lambda text: json.dumps({"cells": [{"outputs": [{"text": text.splitlines(True)}]}]}, indent=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_keeps_the_cause_and_names_no_other_rank(form):
    for log in sorted(LOGS.iterdir()):
        clean, saved = cause_of(log), cause_of("-", stdin=FORMS[form](log.read_bytes().decode()).encode())
        assert saved["id"] == clean["id"], log.name
        assert None in (saved["rank"], clean["rank"]) or saved["rank"] == clean["rank"], log.name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_report_is_shown_whole(encoding):
    saved = SAVED_REPORT.read_text()
    assert json.loads(explain("--json", "-", stdin=saved.encode(encoding)).stdout) == json.loads(saved)
    text = explain("-", stdin=saved.encode(encoding)).stdout
    assert b"warning[shm-small]" in text
    assert b"error[mmap-file-fault]" in text


def test_a_report_pasted_in_a_code_fence_is_still_a_report():
    pasted = b"```json\n" + SAVED_REPORT.read_bytes() + b"```\n"
    assert cause_of("-", stdin=pasted)["id"] == "mmap-file-fault"


def test_its_own_json_reads_back_as_the_same_text():
    log = LOGS / "cuda-oom-rank6.log"
    assert explain("-", stdin=explain("--json", log).stdout).stdout == explain(log).stdout


def test_a_log_of_json_lines_is_not_taken_for_a_report():
    lines = [{"schema": "v2", "log": "starting"}, {"log": "KeyError: 'lr'\n"}]
    log = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    assert cause_of("-", stdin=log.encode())["id"] == "python-exception"


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        ([], b"", 2, b"give a log file"),
        (["--jsn", "-"], b"", 2, b"unknown flag --jsn"),
        (["missing.log"], b"", 1, b"cannot open missing.log: No such file"),
        (["shm-full"], b"", 1, b"shm-exhausted"),
        (["."], b"", 1, b"holds no logs"),
        (["-"], b'{"schema": 2}', 1, b"newer ddprun"),
        (["-"], SAVED_REPORT.read_bytes()[:300], 1, b"cut short"),
        (["-"], VICTIM.encode("utf-16-le"), 1, b"UTF-16 without a byte-order mark"),
        (["--json", "-"], b"", 1, b"the log is empty"),
        (["--json", "-"], bytes(range(256)), 1, b"binary data"),
        (["--json", "-"], gzip.compress(b"all is well\n" * 99)[:-9], 1, b"cut short"),
    ],
    ids=["nothing", "flag", "file", "id", "folder", "newer", "damaged", "unmarked", "empty", "binary", "truncated"],
)
def test_bad_input_is_named(tmp_path, arguments, stdin, status, message):
    done = explain(*arguments, stdin=stdin, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, b"")
    assert message in done.stderr


def test_a_cause_id_is_described():
    assert b"--shm-size" in explain("shm-exhausted").stdout
    assert json.loads(explain("--json", "shm-small").stdout)["id"] == "shm-small"
    assert b"CAUSE-ID" in explain("--help").stdout


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_told_not_to(environment, coloured):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([DDPRUN, "explain", "-"], input=VICTIM.encode(), stdout=terminal, env=environment, check=True)
        assert (b"\x1b[" in screen.read(4096)) == coloured


@pytest.mark.parametrize(
    "piece",
    [b"=" * MIB, (b"[rank3]: step 12 loss 0.25 " + b"." * 996 + b"\n") * 1024],
    ids=["one-line", "many-lines"],
)
def test_100_mib_are_read_in_64_mib_of_memory(piece):
    process = subprocess.Popen([DDPRUN, "explain", "--json", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    resource.prlimit(process.pid, resource.RLIMIT_AS, (64 * MIB, 64 * MIB))
    for _ in range(100):
        process.stdin.write(piece)
    output, _ = process.communicate(b" RuntimeError: CUDA error: device-side assert triggered\n", PATIENCE)
    assert json.loads(output)["root_cause"]["id"] == "cuda-device-assert"
