"""A launcher that kills its two ranks when they say that they are done: reaped.py HOW STORE"""

import multiprocessing
import sys
import time

import torch
import torch.distributed as dist

import tracecorr
from tracecorr_collectors import sinks

HOW, FORK = sys.argv[1], multiprocessing.get_context("fork")
if HOW == "left_on_nfs":
    sinks.file_system = lambda path: "nfs"


def rest(done):
    done.wait()
    time.sleep(600)


def main(rank, store, done):
    dist.init_process_group("gloo", store, world_size=2, rank=rank)
    for _ in range(3):
        dist.all_reduce(torch.ones(1))
        tracecorr.step()
    group = dist.new_group() if HOW == "left_a_subgroup" else None
    dist.barrier()  # or one rank may leave the new group while the other still connects
    dist.destroy_process_group(group)
    if HOW == "saving":
        with tracecorr.phase("checkpoint"):
            rest(done)
    rest(done)


for job in range(2 if HOW == "twice" else 1):
    done = FORK.Barrier(3)
    store = f"file://{sys.argv[2]}{job}"
    ranks = [FORK.Process(target=main, args=[rank, store, done]) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    done.wait()
    for rank in ranks:
        rank.kill()
        rank.join()
sys.exit(HOW == "launcher_fails")
