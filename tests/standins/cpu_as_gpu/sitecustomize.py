"""On PYTHONPATH, makes a CPU build of torch claim the stand-in GPUs, and serve "nccl" with gloo.

It is enough to run the GPU tier's own machinery. No CUDA error can happen, apart from a bad ordinal.
"""

import os
from types import SimpleNamespace

import torch
import torch.distributed as dist


def device_count():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(listed.split(",")) if listed else int(os.environ["STANDIN_GPUS"])


def set_device(ordinal):
    if ordinal >= device_count():
        raise RuntimeError("CUDA error: invalid device ordinal")


init_process_group = dist.init_process_group
dist.init_process_group = lambda _backend, **options: init_process_group("gloo", **options)
torch.cuda.is_available = lambda: True
torch.cuda.device_count = device_count
torch.cuda.set_device = set_device
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda: None
torch.cuda.get_arch_list = list
torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="NVIDIA H100", major=9, minor=0, total_memory=1024)
