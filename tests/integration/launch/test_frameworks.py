"""Unchanged scripts give the same losses under torchrun and under ddprun."""

import json
import re
from pathlib import Path

import pytest
from support import CACHE, DDPRUN

PYTHON = CACHE / "frameworks/bin/python"
SCRIPTS = Path(__file__).with_name("frameworks")
pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.skipif(not PYTHON.exists(), reason="`make test-frameworks` installs the frameworks"),
]


def train(box, launcher, *arguments, env=None):
    """Gives the run and what its script saved."""
    folder = box.folder / launcher
    folder.mkdir()
    program = [PYTHON, "-m", "torch.distributed.run"] if launcher == "torchrun" else [DDPRUN]
    run = box.run(
        *program[1:], "--nproc-per-node=2", *arguments, program=program[0], python=PYTHON, cwd=folder, env=env
    )
    assert run.code == 0 and "warning[" not in run.stderr, run.stderr
    result = json.loads((folder / "result.json").read_text())
    assert result["world"] == 2 and len(result["losses"]) == 6
    return run, result


@pytest.mark.parametrize("script", ["hf_trainer.py", "with_accelerate.py", "with_lightning.py"])
def test_same_result_as_under_torchrun(box, script):
    assert train(box, "ddprun", SCRIPTS / script)[1] == train(box, "torchrun", SCRIPTS / script)[1]


@pytest.mark.parametrize(
    ("script", "left_out"), [("hf_trainer.py", []), ("with_accelerate.py", []), ("with_lightning.py", ["lightning"])]
)
def test_same_result_with_the_scripts_imports_preloaded(box, script, left_out):
    run, result = train(box, "preloaded", "--preload=auto", SCRIPTS / script)
    assert result == train(box, "cold", SCRIPTS / script)[1]
    assert re.findall(r"--preload: (?:leaving out )?(\w+)", run.stderr) == left_out


def test_fsdp_resumes_after_a_crash_as_under_torchrun(box):
    command = ["--max-restarts=1", SCRIPTS / "fsdp_resume.py"]
    # torchrun does not recover from a crash while it shares its store.
    _, expected = train(box, "torchrun", *command, env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})
    run, result = train(box, "ddprun", *command)
    assert result == expected
    assert [(attempt["id"], attempt["rank"]) for attempt in run.report["attempts"]] == [("abort", 1)]


def test_accelerate_takes_the_settings_of_its_launcher_from_variables(box):
    script = SCRIPTS / "with_accelerate.py"
    _, full_precision = train(box, "torchrun", script)
    _, mixed = train(box, "ddprun", script, env={"ACCELERATE_MIXED_PRECISION": "bf16"})
    assert mixed["losses"] != full_precision["losses"]
    assert mixed["losses"] == pytest.approx(full_precision["losses"], rel=0.1)


def test_accelerate_takes_the_choice_of_cpus_from_a_variable(box):
    script = box.write("job.py", (SCRIPTS / "with_accelerate.py").read_text().replace("cpu=True", ""))
    assert train(box, "ddprun", script, env={"ACCELERATE_USE_CPU": "true"})[1]["world"] == 2


def test_lightning_s_own_signal_handling_does_not_hide_the_culprit(box):
    fault = "        assert (self.global_rank, self.global_step) != (1, 3), 'bad batch'\n        loss = "
    box.write("job.py", (SCRIPTS / "with_lightning.py").read_text().replace("        loss = ", fault))
    run = box.run("--nproc=2", "job.py", python=PYTHON)
    assert (run.code, run.cause["id"], run.cause["ranks"]) == (1, "python-exception", [1])
    assert "bad batch" in run.cause["summary"]


@pytest.mark.parametrize("name", ["ddp", "fsdp", "pipeline", "trainer"])
def test_ten_healthy_runs_give_no_warning_and_the_losses_that_they_have_without_the_reader(box, name):
    def losses(flag):
        run = box.run("--nproc=2", flag, SCRIPTS / "healthy.py", name, python=PYTHON)
        assert run.code == 0 and "warning[" not in run.stderr, run.stderr
        return json.loads((box.folder / "losses.json").read_text())

    expected = losses("--no-collective-reader")
    assert len(expected) >= 60
    for _ in range(10):
        assert losses("--watch=1") == expected


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        (
            "hf_trainer.py",
            {"max_steps=6": "max_steps=30, learning_rate=1e30", "disable_tqdm=True": "disable_tqdm=False"},
        ),
        (
            "with_lightning.py",
            {
                "lr=0.1": "lr=1e30",
                "randn(48": "randn(480",
                "        return loss": "        self.log('train_loss', loss, prog_bar=True)\n"
                "        __import__('time').sleep(0.1)\n        return loss",
            },
        ),
    ],
)
def test_trainer_that_diverges_is_announced(box, script, changes):
    text = (SCRIPTS / script).read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    box.write("job.py", text)
    # Lightning draws with rich where that is installed, and rich only on a terminal.
    run = box.run("--nproc=2", "job.py", python=PYTHON, env={"TTY_COMPATIBLE": 1, "TERM": "xterm", "COLUMNS": 120})
    assert (run.code, run.stderr.count("warning[diverged]")) == (0, 1)
