"""Trains one of the layouts beside this file, on real GPUs or the stand-in, perhaps with a fault.

torchrun --nproc-per-node 4 layout_job.py fsdp2 --slow-gpu 1.5

Without a launcher it forks WORLD_SIZE ranks, which spares each the import of torch.
"""

import argparse
import ctypes
import datetime
import gc
import importlib
import io
import itertools
import json
import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist

import framework_layouts  # noqa: F401
import memory_layouts  # noqa: F401
import odd_layouts  # noqa: F401
from gpu_layouts import LAYOUTS, WIDTH

TOKENS = 12_288
FOR_EVER_CYCLES = 10**13
library = ctypes.CDLL(None)
on_stand_in = hasattr(library, "standin_slow")


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--tokens", type=int, default=TOKENS)
    parser.add_argument(
        "--log-every", type=int, default=1, help="how often the host reads the loss"
    )
    parser.add_argument("--one-queue", action="store_true")
    parser.add_argument(
        "--set-device", choices=["first", "after-barrier", "never"], default="first"
    )
    parser.add_argument("--loader", choices=["torch", "grain"], default="torch")
    parser.add_argument("--timeout", type=float, default=600, help="of the collectives, in seconds")
    parser.add_argument("--rank", type=int, default=2, help="the one with the fault")
    parser.add_argument("--since", type=int, default=12, help="the fault's first step")
    parser.add_argument("--slow-gpu", type=float, metavar="FACTOR")
    parser.add_argument("--slow-link", type=float, metavar="FACTOR", help="stand-in only")
    parser.add_argument("--slow-loader", type=float, metavar="SECONDS")
    parser.add_argument(
        "--plant",
        action="append",
        default=[],
        metavar="WHAT:RANK:STEP:SIZE",
        help="in one step, make the stand-in's gpu or link slower by this share, or spend these "
        "seconds in the loader or a checkpoint",
    )
    parser.add_argument("--slow-callback", type=float, metavar="SECONDS")
    parser.add_argument("--reads-in-forward", action="store_true", help="after each linear layer")
    parser.add_argument("--prepare-s", type=float, default=0, help="rank 0 alone, before training")
    parser.add_argument("--stuck", choices=["kernel", "loader"])
    parser.add_argument("--holds-gil", type=int, metavar="RANK", help="once the GPU is stuck")
    parser.add_argument("--periods", type=int, nargs="+", help="of timed steps, by rank in turn")
    return parser.parse_args(arguments)


def keep_to(period):
    """As if the first minute were over, and had shown this period to fit the budget."""
    from tracecorr_collectors import budget

    budget.SPAN_NS = 0
    budget.Budget.review = lambda self, *_: setattr(self, "period", period)


class Samples:
    def __init__(self, options):
        self.options = options

    def __len__(self):
        return self.options.steps

    def __getitem__(self, step):
        options = self.options
        if options.faulty and step >= options.since:
            time.sleep(3600 if options.stuck == "loader" else options.slow_loader or 0)
        if seconds := options.planted.get(("loader", step)):
            time.sleep(seconds)
        return step


def loader_of(options):
    if options.loader == "grain":
        import grain

        reading = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        return grain.MapDataset.source(Samples(options)).to_iter_dataset(reading).batch(1)
    return torch.utils.data.DataLoader(Samples(options))


def plant(options, batch):
    if options.stuck == "kernel":
        torch.cuda._sleep(FOR_EVER_CYCLES)
    if options.slow_link:
        library.standin_slow_link(ctypes.c_double(options.slow_link))
    if options.slow_gpu and on_stand_in:
        library.standin_slow(ctypes.c_double(options.slow_gpu))
    elif options.slow_gpu:  # a real GPU cannot be slowed from here, so it gets more to do
        return batch.repeat(2, 1)[: int(len(batch) * options.slow_gpu)]
    return batch


class SlowDisk(io.BytesIO):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def write(self, data):
        time.sleep(self.seconds)
        self.seconds = 0
        return super().write(data)


def planted_on(rank, options):
    """Sizes, by what is slow and in which step."""
    faults = (fault.split(":") for fault in options.plant)
    return {(what, int(step)): float(size) for what, at, step, size in faults if int(at) == rank}


def switch(planted, step):
    """The host must have waited for the last step, or that would be slowed too."""
    library.standin_slow(ctypes.c_double(1 + planted.get(("gpu", step), 0)))
    library.standin_slow_link(ctypes.c_double(1 + planted.get(("link", step), 0)))
    if seconds := planted.get(("checkpoint", step)):
        torch.save({"step": step}, SlowDisk(seconds))


def timed(logged, options):
    """By the job's own timer: its steps before the fault and after, and the gain of a fix."""
    logged = [(steps, at) for steps, at in logged if steps >= 2]
    before, after = [], []
    for (first, began), (stop, ended) in itertools.pairwise(logged):
        (before if stop <= options.since else after).append((ended - began) / (stop - first))
    # Medians, since what freezes the host for a moment is no part of the fault.
    before, after = statistics.median(before), statistics.median(after)
    step_s = (logged[-1][1] - logged[0][1]) / (options.steps - 2)
    total = step_s * (options.steps - 2) + before * (2 - options.warm_up)
    lost = (after - before) * (options.steps - options.since)
    return {"step_s": step_s, "healthy_s": before, "speedup": total / (total - lost)}


def counts(size, device):
    """What the stand-in has seen each rank do."""
    names = ("contexts", "synchronizations", "held_back")
    for name in names:
        getattr(library, f"standin_{name}").restype = ctypes.c_long
    own = torch.tensor([getattr(library, f"standin_{name}")() for name in names], device=device)
    everyone = own.new_empty(size * len(names))
    dist.all_gather_into_tensor(everyone, own)
    return {name: everyone.tolist()[at :: len(names)] for at, name in enumerate(names)}


def slow_callback(seconds):
    time.sleep(seconds)


def read_output(module, _, output):
    if isinstance(module, torch.nn.Linear):
        output.flatten()[0].item()


def main(rank, size, meeting, arguments):
    options = parse(arguments)
    options.faulty, options.warm_up = rank == options.rank, 1
    options.planted = planted_on(rank, options)
    options.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)))
    if options.periods:
        keep_to(options.periods[rank % len(options.periods)])
    if options.one_queue:
        os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    if options.set_device == "first":
        torch.cuda.set_device(options.device)
    timeout = datetime.timedelta(seconds=options.timeout)
    dist.init_process_group("nccl", meeting, timeout, rank=rank, world_size=size)
    if options.set_device == "after-barrier":
        dist.barrier()
        torch.cuda.set_device(options.device)
    if options.prepare_s:
        time.sleep(options.prepare_s * (rank == 0))
        dist.barrier()
    torch.manual_seed(0)
    train = LAYOUTS[options.layout](options)
    if options.reads_in_forward:
        torch.nn.modules.module.register_module_forward_hook(read_output)
    batch = torch.randn(options.tokens, WIDTH, device=options.device)
    logged = []
    for step, _ in enumerate(loader_of(options)):
        if options.faulty and step == options.since:
            batch = plant(options, batch)
        if options.planted:
            switch(options.planted, step)
        loss = train(batch)
        if options.faulty and options.slow_callback and step >= options.since:
            slow_callback(options.slow_callback)
        if rank == options.holds_gil and step == options.since + 1:
            ctypes.PyDLL(None).sleep(3600)
        if (step + 1) % options.log_every == 0 or step + 1 in (2, options.since, options.steps):
            loss.item()
            logged.append((step + 1, time.perf_counter()))
    result = timed(logged, options) if options.since < options.steps else {}
    result["each_step_s"] = [
        (ended - began) / (stop - first)
        for (first, began), (stop, ended) in itertools.pairwise(logged)
        for _ in range(first, stop)
    ]
    if on_stand_in:
        result.update(counts(size, options.device))
    del train  # NCCL cannot shut down while a graph holds its communicator
    dist.destroy_process_group()
    return result


def run_rank(rank, size, meeting):
    result = main(rank, size, meeting, sys.argv[1:])
    if rank == 0:
        print(json.dumps(result))


def fork_ranks(size):
    importlib.import_module("torch._dynamo")  # the first optimizer would, in every rank

    gc.freeze()  # or a rank's first full collection would copy every page that it shares with us
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            run_rank, (size, f"file://{folder}/store"), size, start_method="fork"
        )


if __name__ == "__main__":
    if "RANK" in os.environ:
        run_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), "env://")
    else:
        fork_ranks(int(os.environ["WORLD_SIZE"]))
