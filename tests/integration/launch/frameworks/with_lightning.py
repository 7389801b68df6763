import json

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
        self.losses = []

    def training_step(self, batch):
        loss = (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()
        self.losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


lightning.seed_everything(0)
model = Regression()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_checkpointing=False
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(48, 8), batch_size=4))
assert type(trainer.strategy.cluster_environment).__name__ == "TorchElasticEnvironment"
if trainer.is_global_zero:
    with open("result.json", "w") as file:
        json.dump({"world": trainer.world_size, "losses": model.losses}, file)
