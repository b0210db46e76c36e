"""Two ranks, of which the second has a loader worker that stops at its ninth batch."""

import sys
import time

import torch
import torch.distributed as dist

import tracecorr


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, step):
        if dist.get_rank() == 1 and step == 8:
            read_shard()
        return step


def read_shard():
    time.sleep(600)


def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    for batch in torch.utils.data.DataLoader(Shards(), num_workers=2):
        dist.all_reduce(batch)
        tracecorr.step()


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("fork")
    for each in range(2):
        context.Process(target=main, args=(each,)).start()
