"""Trains with Hugging Face's Trainer until it is stopped, and resumes from its checkpoints.

Usage: FOLDER START PERIOD. Rank 1 dies every PERIOD seconds after START, on the monotonic clock.
"""

import os
import signal
import sys
import time
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

SAVE_STEPS = 20
folder, start, period = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
next_crash = start + period * ((time.monotonic() - start) // period + 1)


class Marks(TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, arguments: Any, state: Any, control: Any, **_: Any) -> None:
        self.began = time.monotonic()

    def on_step_end(self, arguments: Any, state: Any, control: Any, **_: Any) -> None:
        self.ended = time.monotonic()
        # Not as rank 0 begins a checkpoint, which Trainer could not resume from.
        if arguments.process_index == 1 and self.ended >= next_crash and state.global_step % SAVE_STEPS:
            os.write(1, f"\n@crashed {time.monotonic()}\n".encode())
            os.kill(os.getpid(), signal.SIGKILL)

    def on_log(self, arguments: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if arguments.process_index == 0:
            os.write(1, f"\n@step {state.global_step} {self.began} {self.ended} {logs['loss']}\n".encode())


set_seed(0)
config = GPT2Config(vocab_size=256, n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(256, (4096, 64))]
arguments = TrainingArguments(
    folder,
    max_steps=1_000_000,
    logging_steps=1,
    save_steps=SAVE_STEPS,
    save_total_limit=2,
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=examples, callbacks=[Marks()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
