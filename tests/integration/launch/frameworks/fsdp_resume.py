"""FSDP with a distributed checkpoint after each step. Rank 1 crashes once, at step 3."""

import json
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def state(losses):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True), losses=json.dumps(losses))


losses = []
resumed = os.path.exists("checkpoint/.metadata")
if resumed:
    saved = state(losses)
    checkpoint.load(saved, checkpoint_id="checkpoint")
    set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    losses = json.loads(saved["losses"])
first_step = len(losses)
for step in range(first_step, 6):
    if step == 3 and not resumed and dist.get_rank() == 1:
        os.abort()
    batch = torch.randn(4, 8, generator=torch.Generator().manual_seed(step * 10 + dist.get_rank()))
    loss = (model(batch) - batch[:, :2]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total = loss.detach()
    dist.all_reduce(total)
    losses.append(total.item())
    checkpoint.save(state(losses), checkpoint_id="checkpoint")
assert first_step == 3
if dist.get_rank() == 0:
    with open("result.json", "w") as file:
        json.dump({"world": dist.get_world_size(), "losses": losses}, file)
dist.destroy_process_group()
