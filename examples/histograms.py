"""An ordinary DDP script with an ordinary mistake: rank 0 logs histograms in every step.

tracecorr run -- torchrun --nproc-per-node 2 examples/histograms.py
"""

import argparse
import time

import torch
import torch.distributed as dist


class Model(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(0.05)  # stands for a real model's time on its device
        return super().forward(batch)


def log_histograms(model):
    for parameter in model.parameters():
        parameter.detach().histc(bins=64)
        time.sleep(0.01)  # stands for sending it to a tracker


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--log-every", type=int, default=1)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Model(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(1600, 64), 16)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % options.log_every == 0:
            log_histograms(model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
