"""Trains a small model with Lightning, on the gorun backend.

python -m gorun --nproc-per-node 2 examples/python/with_lightning.py
"""

import os

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("mean", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self) -> None:
        self.print(f"epoch {self.current_epoch} loss {self.trainer.callback_metrics['mean']:.6f}")

    def on_train_end(self) -> None:
        self.print(f"trained on {self.trainer.world_size} ranks over {torch.distributed.get_backend()}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)


def main() -> None:
    ranks, on_this_node = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend="gorun"),
        accelerator="cpu",
        devices=on_this_node,
        num_nodes=ranks // on_this_node,
        max_epochs=3,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    torch.manual_seed(0)
    x = torch.randn(256, 16)
    trainer.fit(Model(), DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32 // ranks))


if __name__ == "__main__":
    main()
