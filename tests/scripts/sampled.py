"""Jobs that are past their first minute after a step or two.

sampled.py FOLDER JOB...    forked ranks for each job here, or for each fault of faults.py
"""

import hashlib
import importlib
import json
import sys
import threading
import time

import faults
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

import tracecorr
from tracecorr_collectors import budget, schedule

STEPS = 48


def kinds(rank):
    """Fourteen collectives a step, and a message. Ranks' periods differ, as their costs may."""
    budget.LONGEST_PERIOD = 4 << rank
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), init_sync=False)
    optimizer, digest = torch.optim.SGD(model.parameters(), lr=0.1), hashlib.sha256()
    for step in range(STEPS):
        x, whole = torch.rand(4), torch.empty(8)
        dist.all_reduce(x)
        dist.all_reduce(x, async_op=True).wait()
        dist.broadcast(x, 0)
        dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
        dist.all_gather_single(whole, x)
        dist.reduce_scatter_single(x, whole)
        dist.reduce_scatter(x, list(whole.chunk(2)))
        dist.barrier()
        dist.monitored_barrier()
        dist.all_to_all_single(whole, whole.clone())
        x = functional.wait_tensor(functional.all_reduce(x, "avg", dist.group.WORLD))
        if step % 16 == 0:
            group = dist.new_group()
        dist.all_reduce(x, group=group)
        # Its size names its step, so that a wrong match would show.
        dist.all_reduce(torch.ones(100 + step), group=group)
        dist.all_reduce(torch.ones(100 + step))
        if step % 16 == 15:
            dist.destroy_process_group(group)
        model(x).sum().backward()
        optimizer.step()
        digest.update(model.module.weight.detach().numpy().tobytes() + bytes([whole._version]))
    dist.all_reduce(x)
    print(json.dumps([rank, digest.hexdigest()]) + "\n", end="", flush=True)


def paced(rank, delay_s):
    budget.LONGEST_PERIOD = 2 << rank
    for step in range(4 * STEPS):
        with tracecorr.phase("forward"):
            time.sleep(0.01 + delay_s(step) * rank)
        with tracecorr.phase("backward"):
            dist.all_reduce(torch.ones(1))
        tracecorr.step()


def straggler(rank):
    paced(rank, lambda step: 0.01)


def slow_untimed(rank):
    paced(rank, lambda step: 0.01 * (step > 8 and not schedule.is_timed(step, 4)))


def steps_with(each_step, steps=10):
    for step in range(steps):
        dist.all_reduce(torch.ones(1))
        each_step(step)
        tracecorr.step()


def idle_thread(rank):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    steps_with(lambda step: None)


def late_thread(rank):
    """As an asynchronous checkpoint does, on a group of its own."""
    group, turns = dist.new_group(), threading.Semaphore(0)

    def communicate():
        for _ in range(300):
            turns.acquire()
            dist.all_reduce(torch.ones(1), group=group)

    def each_step(step):
        if 5 <= step < 155:
            turns.release(2)
        time.sleep(0.002)
        if step == 156:
            thread.join()

    thread = threading.Thread(target=communicate)
    thread.start()
    steps_with(each_step, 200)


def other_thread(rank):
    thread = threading.Thread(target=dist.all_reduce, args=[torch.ones(1)])
    steps_with(lambda step: step or (thread.start(), thread.join()))


def prefetch(rank):
    works = []

    def each_step(step):
        works.append(dist.all_reduce(torch.ones(1), async_op=True))
        return step and works[-2].wait()

    steps_with(each_step)
    works[-1].wait()


def long_step(rank):
    """For several times the hang timeout, its only progress is collectives."""

    def each_step(step):
        for _ in range(80 * (step == 5)):
            time.sleep(0.05)
            dist.all_reduce(torch.ones(1))
        time.sleep(0.8 * rank * (step == 7))

    steps_with(each_step)


def job(name, folder, rank):
    dist.init_process_group("gloo", f"file://{folder}/{name}.store", rank=rank, world_size=2)
    tracecorr.log(**{name: 1})
    globals()[name](rank)
    dist.destroy_process_group()


def launch(name, folder):
    ranks = [faults.FORK.Process(target=job, args=[name, folder, rank]) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    budget.SPAN_NS = 0
    folder, *names = sys.argv[1:]
    if {"kinds", "data"} & {*names}:
        importlib.import_module("torch._dynamo")  # or DDP would, in every rank
    jobs = [
        faults.FORK.Process(
            target=launch if name in globals() else faults.launch, args=[name, folder]
        )
        for name in names
    ]
    for each in jobs:
        each.start()
    for each in jobs:
        each.join()
    sys.exit(any(each.exitcode for each in jobs))
