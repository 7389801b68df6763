"""Files that ranks write in bulk: progress while it lasts, and evidence when it is cut short."""

import os
import signal

import pytest
from support import torch_python

SAVES = """
    import os, time
    first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    def save(path, seconds, then=lambda: None, piece=bytes(1 << 17), start=b""):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb", buffering=0) as file:
            file.write(start)
            for _ in range(int(seconds * 20)):
                file.write(piece)
                time.sleep(0.05)
            then()
    def die():
        os.kill(os.getpid(), 9)
"""


def train(box, script, *flags, **options):
    box.write("train.py", SAVES + script)
    return box.start(*flags, "train.py", **options)


def test_attempt_that_trips_over_a_half_written_checkpoint_is_told_the_last_complete_one(box):
    script = """
    if first:
        save("out/checkpoint-10/model.bin", 0.2)
        save("out/checkpoint-20/model.bin", 2.5, die)
    open("out/checkpoint-20/state.json")
    """
    run = train(box, script, "--max-restarts=1")
    assert (run.code, run.cause["id"], run.cause["fault"]) == (1, "incomplete-checkpoint", "unknown")
    assert "checkpoint-20/model.bin" in run.cause["summary"] and "FileNotFoundError" in run.said
    assert f"the last complete one is {box.folder}/out/checkpoint-10" in run.said
    assert "model.bin, which is probably incomplete" in run.stderr
    assert (box.folder / "out/checkpoint-20/model.bin").stat().st_size == 50 << 17


@pytest.mark.parametrize(("claimed", "is_cut"), [(50 << 17, False), (51 << 17, True)])
def test_safetensors_header_says_whether_the_file_is_whole(box, claimed, is_cut):
    header = b'{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (claimed, claimed)
    run = train(box, f"    save('out/model.safetensors', 2.5, die, start={len(header).to_bytes(8, 'little') + header})")
    assert run.code == 137 and ("which is incomplete" in run.said, "incomplete" in run.said) == (is_cut, is_cut)


@pytest.mark.parametrize(
    "script",
    [
        "save('out/model.bin', 2); time.sleep(1.5); die()",
        "save('out/model.bin', 2); raise ValueError",
        "save('out/trace', 2, die, b'a line of a log\\n' * 8192)",
    ],
)
def test_finished_file_or_log_is_not_called_incomplete(box, script):
    run = train(box, "    " + script)
    assert run.code != 0 and "incomplete" not in run.stderr


def test_save_that_a_stop_signal_cuts_is_named_behind_a_wrapper(box):
    box.write(
        "train.py", SAVES + "    save('out/model.bin', 2.5, lambda: (print('half', flush=True), time.sleep(600)))"
    )
    run = box.start("--no-python", "sh", "-c", "python3 train.py; true")
    run.wait_for("half")
    run.process.send_signal(signal.SIGTERM)
    assert run.code == 143 and "writing " + str(box.folder / "out/model.bin") in run.said


def test_saving_is_progress_and_a_growing_log_is_not(box):
    saving = train(box, "    save('out/model.bin', 5)", "--hang-timeout=2")
    box.write("logs.py", SAVES + "    save('out/trace', 20, piece=b'retrying\\n' * 8192)")
    logging = box.start("--hang-timeout=2", "logs.py")
    assert (saving.code, logging.code, logging.cause["id"]) == (0, 1, "hang")


def test_script_that_changed_between_attempts_is_named(box):
    script = "import os, time\nprint('ready')\nwhile not os.path.exists('go'): time.sleep(0.02)\nraise SystemExit(3)\n"
    box.write("train.py", script)
    run = box.start("--max-restarts=1", "train.py")
    run.wait_for("ready")
    box.write("train.py", "undefined_name")
    box.write("go", "")
    assert run.code == 1 and "warning[script-changed]" in run.stderr
    assert any("train.py has changed" in note for note in run.cause["notes"])


@pytest.mark.slow
def test_torch_save_that_is_killed_is_the_cause_of_the_failed_load(box):
    script = """
    import io, torch
    class Slow(io.FileIO):
        def write(self, data):
            time.sleep(0.02)
            if self.tell() > 20 << 20:
                die()
            return super().write(data)
    if first:
        state = {index: torch.zeros(1 << 17) for index in range(64)}
        torch.save(state, "epoch=0-step=10.ckpt")
        torch.save(state, Slow("epoch=1-step=20.ckpt", "w"))
    torch.load(max(name for name in os.listdir() if name.endswith(".ckpt")))
    """
    run = train(box, script, "--max-restarts=1", python=torch_python())
    assert (run.code, run.cause["id"]) == (1, "incomplete-checkpoint")
    assert "the end is missing" in run.said and "is " + os.fspath(box.folder / "epoch=0-step=10.ckpt") in run.said


@pytest.mark.parametrize("while_open", ["lambda: None", "lambda: open('run1/prompts.json')"])
def test_an_error_that_also_ended_the_save_is_not_blamed_on_it(box, while_open):
    script = f"""
    if first:
        save("run1/model.bin", 2, {while_open})
    open("run1/prompts.json")
    """
    run = train(box, script, "--max-restarts=1")
    assert (run.code, run.cause["id"]) == (1, "python-exception")


def test_another_ranks_part_of_the_broken_save_is_not_the_last_complete_one(box):
    script = """
    if first:
        for name in ("10_0", "10_1", "20_0"):
            save(f"out/ckpt_{name}.bin", 0.1)
        save("out/ckpt_20_1.bin", 2.5, die)
    raise EOFError("out/ckpt_20_1.bin")
    """
    run = train(box, script, "--max-restarts=1")
    assert run.code == 1 and f"the last complete one is {box.folder}/out/ckpt_10_" in run.said
