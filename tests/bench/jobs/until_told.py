"""Busy steps with a collective each, on a full record, until the file in argv[1] appears."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(2000):
    dist.all_reduce(torch.ones(8))
os.write(1, f"stepping {os.getpid()}\n".encode())
weights, stop = torch.randn(512, 512), torch.zeros(1)
while not stop:
    for _ in range(10):
        weights @ weights
    stop += os.path.exists(sys.argv[1])
    dist.all_reduce(stop)
dist.destroy_process_group()
