"""A job in which rank 2 goes wrong in step 5, in the way that FAULT names.

faults.py FAULT              one rank, under a launcher
faults.py FOLDER FAULT...    a job of four forked ranks for each, which import torch once
"""

import ctypes
import datetime
import multiprocessing
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

import tracecorr

FAULTY_RANK, FAULTY_STEP, STEPS = 2, 5, 8
FORK = multiprocessing.get_context("fork")


def stuck_here(seconds=600):
    time.sleep(seconds)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(600)


class Batches(torch.utils.data.Dataset):
    def __init__(self, blocks):
        self.blocks = blocks

    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        if self.blocks and step == FAULTY_STEP:
            stuck_here()
        return torch.ones(4)


def misbehave(fault):
    if fault in ("grid", "pipeline", "timeout", "sleep"):
        stuck_here()
    elif fault == "gil":
        hold_the_gil()
    elif fault in ("SIGSTOP", "SIGKILL"):
        os.kill(os.getpid(), getattr(signal, fault))
    elif fault == "barrier":
        dist.barrier()
    elif fault == "size":
        dist.all_reduce(torch.ones(4096))
    elif fault == "raise":
        raise ValueError("bad batch, token=hunter2")
    elif fault == "leave":
        sys.exit(0)
    elif fault == "slow_then_raise":
        stuck_here(4)
        raise OSError("the disk is full")
    elif fault == "work_then_sleep":
        for _ in range(40):
            with tracecorr.phase("eval"):
                time.sleep(0.1)
        stuck_here()


def train(fault, rank, size):
    faulty = rank == min(FAULTY_RANK, size - 1)
    tracecorr.log(**{fault: 1})
    if fault == "grid":
        groups = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
        groups = groups[rank // 2], groups[2 + rank % 2]
    else:
        groups = [None]
    model = torch.nn.Linear(4, 4)
    if fault == "data":
        model = torch.nn.parallel.DistributedDataParallel(model)
    for step, batch in enumerate(torch.utils.data.DataLoader(Batches(fault == "data" and faulty))):
        if fault == "pipeline":
            # Posted early, so that the stuck rank has an unfinished receive of its own.
            reply = dist.irecv(torch.ones(1), rank + 1) if rank < size - 1 else None
            if rank:
                dist.recv(torch.ones(1), rank - 1)
        if step == FAULTY_STEP and faulty:
            misbehave(fault)
        model(batch).sum().backward()
        if fault == "pipeline":
            if reply:
                dist.send(torch.ones(1), rank + 1)
                reply.wait()
            if rank:
                dist.send(torch.ones(1), rank - 1)
        else:
            for group in groups:
                dist.all_reduce(torch.ones(64), group=group)
        tracecorr.step()


def main(fault, **place):
    if fault == "late" and place["rank"] == FAULTY_RANK:
        stuck_here()
    dist.init_process_group("gloo", **place)
    if fault in ("timeout", "slow_then_raise"):
        dist.barrier()
        dist.distributed_c10d._set_pg_timeout(
            datetime.timedelta(seconds=3 if fault == "timeout" else 6)
        )
    try:
        train(fault, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def launch(fault, folder):
    """As torchrun does, it terminates the rest once a rank has failed."""
    place = {"init_method": f"file://{folder}/{fault}.store", "world_size": 4}
    os.environ.update(WORLD_SIZE="4", LOCAL_WORLD_SIZE="4")
    ranks = [
        FORK.Process(target=main, args=[fault], kwargs={"rank": rank, **place}) for rank in range(4)
    ]
    for rank in ranks:
        rank.start()
    while not any(rank.exitcode for rank in ranks) and any(rank.is_alive() for rank in ranks):
        time.sleep(0.3)
    for rank in ranks:
        rank.terminate()
        rank.join()


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(sys.argv[1])
    else:
        jobs = [FORK.Process(target=launch, args=[fault, sys.argv[1]]) for fault in sys.argv[2:]]
        for job in jobs:
            job.start()
        for job in jobs:
            job.join()
        sys.exit(1)
