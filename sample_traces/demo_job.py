"""An ordinary DDP job that knows nothing of tracecorr. One rank's samples are slow to read."""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BATCH = 64


class Spirals(Dataset):
    """Synthetic points on three interleaved spirals, behind storage with a fixed latency."""

    def __init__(self, size: int, latency_s: float) -> None:
        self.labels = torch.arange(size) % 3
        radius = torch.rand(size)
        angle = 4 * radius + 2.094 * self.labels + 0.1 * torch.randn(size)
        self.points = torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1)
        self.latency_s = latency_s

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, indices: list[int]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        time.sleep(self.latency_s)
        return list(zip(self.points[indices], self.labels[indices], strict=True))


class Device(nn.Module):
    """Stands in for a GPU's time, which takes no CPU from the other ranks."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(0.036)
        return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow-rank", type=int, default=2)
    slow_rank = parser.parse_args().slow_rank
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    data = Spirals(20 * BATCH * dist.get_world_size(), 0.024 if rank == slow_rank else 0.004)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, BATCH, sampler=sampler)
    layers = nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 3)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, Device()))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for points, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(points), labels)
            loss.backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
