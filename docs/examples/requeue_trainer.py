"""Hugging Face's Trainer, saving when warned and resuming. Copy it to main.py, then: sbatch train.sbatch"""

import os
import signal
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


class SaveWhenWarned(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.warned = False
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "warned", True))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The signal may reach the ranks in different steps, and all must stop at the same one.
        anyone = torch.tensor(int(self.warned), device=args.device)
        torch.distributed.all_reduce(anyone)
        if anyone:
            control.should_save = control.should_training_stop = True


set_seed(0)
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2, **no_dropout))
examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (512, 16))]
on_cpu = {} if torch.cuda.is_available() else {"use_cpu": True, "ddp_backend": "gloo"}
arguments = TrainingArguments("out", max_steps=12, logging_steps=1, report_to=[], disable_tqdm=True, **on_cpu)
os.makedirs("out", exist_ok=True)
trainer = Trainer(model, arguments, train_dataset=examples, callbacks=[SaveWhenWarned()])
trainer.train(resume_from_checkpoint=get_last_checkpoint("out"))
