"""Rank 2 has one batch more than the others, so the job hangs: ddprun --nproc 4 hang.py"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(64, 1))
batches = 6 if dist.get_rank() == 2 else 5
for step in range(batches):
    model(torch.randn(8, 64)).sum().backward()
    if dist.get_rank() == 0:
        print(f"step {step}", flush=True)
dist.barrier()
