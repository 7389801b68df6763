"""Lightning saves, requeues and resumes by itself. Copy this to main.py, then: sbatch train.sbatch"""

import os

import lightning
import torch


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, _: torch.Tensor) -> torch.Tensor:
        # Lightning does not restore a plain DataLoader's place, so the step picks its own batch.
        seed = self.global_step * self.trainer.world_size + self.global_rank
        batch = torch.randn(4, 8, generator=torch.Generator().manual_seed(seed)).to(self.device)
        loss = (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()
        self.print(f"step {self.global_step} loss {loss.item():.6f}", flush=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


lightning.seed_everything(0)
trainer = lightning.Trainer(
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    strategy="ddp",
    max_steps=12,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.arange(1000)))
