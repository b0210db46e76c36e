"""A DDP job of several epochs with evaluation, for trying `tracecorr compare` out.

    for n in 1 2 4; do
        tracecorr run -o runs/$n -- torchrun --nproc-per-node $n examples/epochs.py
    done
    tracecorr compare runs/1 runs/2 runs/4

The data is synthetic, and a sleep for each sample stands in for a GPU's time.
"""

import argparse
import json
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options, self.noise = options, torch.rand(options.sort)
        self.layers = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, points):
        time.sleep(len(points) * self.options.sample_ms / 1000)
        if self.options.sort:
            self.noise.sort()
        return self.layers(points)


def dataset(size, rule):
    points = torch.randn(size, 16)
    return TensorDataset(points, (points @ rule).argmax(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=128, help="of all ranks together")
    parser.add_argument("--weak", action="store_true", help="give each rank the whole --batch")
    parser.add_argument("--sample-ms", type=float, default=1)
    parser.add_argument("--start-s", type=float, default=0, help="spent before training")
    parser.add_argument("--shard-evaluation", action="store_true")
    parser.add_argument("--sort", type=int, default=0, help="so many numbers in each forward pass")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    time.sleep(options.start_s)
    torch.manual_seed(0)
    rule, ranks = torch.randn(16, 4), dist.get_world_size()
    train, held_out = dataset(2048, rule), dataset(1024, rule)
    batch = options.batch if options.weak else options.batch // ranks
    sampler = DistributedSampler(train)
    loader = DataLoader(train, batch, sampler=sampler)
    shard = DistributedSampler(held_out) if options.shard_evaluation else None
    model = nn.parallel.DistributedDataParallel(Model(options))
    optimizer, ends = torch.optim.Adam(model.parameters(), 0.01), []
    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        for points, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points), labels).backward()
            optimizer.step()
            ends.append(time.perf_counter())
        with torch.no_grad():
            for points, _ in DataLoader(held_out, 256, sampler=shard):
                model.module(points)
    if dist.get_rank() == 0:
        print(json.dumps({"samples_per_s": batch * ranks * (len(ends) - 1) / (ends[-1] - ends[0])}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
