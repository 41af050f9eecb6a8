"""Trains a small model with accelerate, on the gorun backend.

python -m gorun --nproc-per-node 2 examples/python/with_accelerate.py
"""

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    dist.init_process_group("gorun")  # accelerate takes the group that it finds
    accelerator = Accelerator(cpu=True)

    torch.manual_seed(0)
    x = torch.randn(256, 16)
    data = DataLoader(TensorDataset(x, x[:, :1].sin()), batch_size=32 // accelerator.num_processes)
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    model, optimizer, data = accelerator.prepare(model, optimizer, data)
    for epoch in range(3):
        for inputs, targets in data:
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        accelerator.print(f"epoch {epoch} loss {accelerator.reduce(loss.detach(), 'mean'):.6f}")
    accelerator.print(f"trained on {accelerator.num_processes} ranks over {dist.get_backend()}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
