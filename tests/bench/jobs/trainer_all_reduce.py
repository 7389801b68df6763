"""As all_reduce.py, after the imports of a script for Hugging Face's Trainer."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments  # noqa: F401

dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
os.write(1, f"\n@reduced {time.monotonic()}\n".encode())
dist.barrier()
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    time.sleep(float(sys.argv[1]))
    if dist.get_rank() == 1:
        os.write(1, f"\n@crashed {time.monotonic()}\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
