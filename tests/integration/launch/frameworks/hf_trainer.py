import json

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2))
examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 16))]
arguments = TrainingArguments(
    "out",
    max_steps=6,
    logging_steps=1,
    use_cpu=True,
    ddp_backend="gloo",
    report_to=[],
    save_strategy="no",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=examples)
trainer.train()
if trainer.is_world_process_zero():
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    with open("result.json", "w") as file:
        json.dump({"world": arguments.world_size, "losses": losses}, file)
