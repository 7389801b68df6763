"""Four sound jobs, `healthy.py NAME`, each paced to last several looks of the watch. Saves the losses."""

import json
import sys
import time

import torch
import torch.distributed as dist

STEPS = 60
STEP_SECONDS = 0.08


def fit(model, optimizer):
    for step in range(STEPS):
        batch = torch.randn(4, 8, generator=torch.Generator().manual_seed(step * 10 + dist.get_rank()))
        loss = (model(batch) - batch).square().mean()
        time.sleep(STEP_SECONDS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    return list(fit(model, torch.optim.SGD(model.parameters(), lr=0.1)))


def fsdp():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(torch.nn.Linear(8, 8), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return list(fit(model, torch.optim.SGD(model.parameters(), lr=0.1)))


def pipeline():
    """The first stage ends each step last, so the second always waits for it in the all-reduce."""
    stage, losses = torch.nn.Linear(8, 8), []
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        passed, loss = torch.empty(4, 8), torch.zeros(())
        if dist.get_rank() == 0:
            hidden = stage(torch.randn(4, 8))
            dist.send(hidden.detach(), 1)
            dist.recv(passed, 1)
            time.sleep(STEP_SECONDS)
            hidden.backward(passed)
        else:
            dist.recv(passed, 0)
            loss = stage(passed.requires_grad_()).square().mean()
            loss.backward()
            dist.send(passed.grad, 0)
        optimizer.step()
        dist.all_reduce(loss := loss.detach())
        losses.append(loss.item())
    return losses


def trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2))
    model.register_forward_hook(lambda *_: time.sleep(STEP_SECONDS))
    examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 16))]
    every = {"eval_strategy": "steps", "eval_steps": 20, "save_steps": 20, "logging_steps": 1}
    quietly = {"report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments("out", max_steps=STEPS, use_cpu=True, ddp_backend="gloo", **every, **quietly)
    job = Trainer(model, arguments, train_dataset=examples, eval_dataset=examples)
    job.train()
    return [entry[key] for entry in job.state.log_history for key in ("loss", "eval_loss") if key in entry]


dist.init_process_group("gloo")
torch.manual_seed(0)
result = globals()[sys.argv[1]]()
if dist.get_rank() == 0:
    with open("losses.json", "w") as file:
        json.dump(result, file)
dist.barrier()
dist.destroy_process_group()
