"""What the ranks of the GPU tier run: `jobs.py NAME`. The failures are real, and need no compiler."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

LOCAL_RANK = int(os.environ.get("LOCAL_RANK", "0"))


def start(gpu=LOCAL_RANK, seconds=60):
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl", timeout=timedelta(seconds=seconds))
    return torch.cuda.current_device()


def train():
    device = start()
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(100):
        inputs = torch.randn(64, 16, device=device)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 100, losses
    ranks = torch.ones(1, device=device)
    dist.all_reduce(ranks)
    os.write(1, f"trained among {int(ranks.item())}\n".encode())
    dist.destroy_process_group()


def train_after_a_failure():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        device_assert()
    train()


def out_of_memory():
    device = start()
    torch.empty(2 * torch.cuda.get_device_properties(device).total_memory, dtype=torch.uint8, device=device)


def device_assert():
    device = start()
    torch.nn.functional.embedding(torch.tensor([1000], device=device), torch.ones(10, 4, device=device))
    torch.cuda.synchronize()


def illegal_access():
    device = start()
    real = torch.zeros(1, device=device)

    class Stray:
        """Its first element is real, which is all that torch checks. Its second lies 16 TiB further."""

        __cuda_array_interface__ = {
            "version": 2,
            "typestr": "<f4",
            "shape": (2,),
            "strides": (1 << 44,),
            "data": (real.data_ptr(), False),
        }

    torch.as_tensor(Stray(), device=device).fill_(1)
    torch.cuda.synchronize()


def all_on_gpu_0():
    dist.all_reduce(torch.ones(1, device=start(gpu=0)))
    torch.cuda.synchronize()


def select_own_gpu():
    torch.cuda.set_device(LOCAL_RANK)
    torch.ones(1, device=torch.cuda.current_device())
    time.sleep(600)


def timeout_behind_a_kernel():
    """With one rank no peer can be late, so a kernel that runs for about half a minute holds the collective up."""
    data = torch.ones(1, device=start(seconds=10))
    dist.all_reduce(data)
    torch.cuda.synchronize()
    torch.cuda._sleep(45 * 10**9)
    dist.all_reduce(data)
    time.sleep(600)


def timeout_for_a_peer():
    data = torch.ones(1, device=start(seconds=20))
    dist.all_reduce(data)
    torch.cuda.synchronize()
    if dist.get_rank() == 0:
        dist.all_reduce(data)
        torch.cuda.synchronize()
    time.sleep(600)


def graphs_beside_the_reader():
    """Captures graphs while collectives advance, and then while the counters stand still and entries are read."""
    data = torch.ones(1, device=start())
    for advancing in (True, False):
        for _ in range(8):
            if advancing:
                dist.all_reduce(data)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                data += 1
                time.sleep(0.4)
            graph.replay()
    assert data.item() == 17, data
    os.write(1, b"trained among 1\n")
    dist.destroy_process_group()


def stall_behind_a_kernel():
    data = torch.ones(1, device=start())
    dist.all_reduce(data)
    torch.cuda.synchronize()
    torch.cuda._sleep(20 * 10**9)
    dist.all_reduce(data)
    data.item()
    dist.destroy_process_group()


def both_send():
    """The first exchange sets the communicator up. The tensor is too large for a send to finish alone."""
    data = torch.ones(1 << 26, device=start())
    peer = 1 - dist.get_rank()
    dist.send(data, peer) if peer else dist.recv(data, peer)
    torch.cuda.synchronize()
    dist.send(data, peer)
    torch.cuda.synchronize()


def hold_memory():
    """Holds 30% of the GPU, until its input ends."""
    device = torch.cuda.current_device()
    size = torch.cuda.get_device_properties(device).total_memory * 3 // 10
    held = torch.ones(size, dtype=torch.uint8, device=device)
    torch.cuda.synchronize()
    print(f"holding {held.numel()}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
