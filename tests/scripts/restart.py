"""Rank 1 crashes after three steps of the first attempt. The second attempt takes six."""

import os

import torch
import torch.distributed as dist

import tracecorr

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
for step in range(6):
    if (attempt, rank, step) == ("0", 1, 3):
        raise RuntimeError("planted crash")
    dist.all_reduce(torch.ones(1))
    tracecorr.step()
dist.destroy_process_group()
