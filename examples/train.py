"""A training job with a fault to order, for tests, benchmarks and trying tracecorr out.

    tracecorr run -- torchrun --nproc-per-node 4 examples/train.py --slow 2:backward:10

It does not import tracecorr. The model and its collectives are real and the data is synthetic.
Sleeps stand in for a GPU's time, so that four ranks keep their pace on two cores; with
`--device-ms 0` and a larger `--batch` or `--width` all the time is real CPU work.
"""

import argparse
import hashlib
import json
import math
import random
import statistics
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from layouts import LAYOUTS
from pace import Clock

WARMUP_STEPS = 2


class Batches(Dataset):
    def __init__(self, options, clock, replica):
        self.steps, self.clock = options.steps, clock
        self.lengths = lengths(options, replica) if options.length else None
        shape = [options.batch, *([max(self.lengths)] if self.lengths else []), options.width]
        self.batches = torch.randn(8, *shape, generator=torch.Generator().manual_seed(replica))

    def __len__(self):
        return self.steps

    def __getitem__(self, index):
        self.clock.spend("data")
        batch = self.batches[index % len(self.batches)]
        return batch[:, : self.lengths[index]] if self.lengths else batch


def lengths(options, replica):
    """Log-normal. All replicas get the same ones in different orders, so none has more work."""
    # Even during warm-up, so that the steps after it hold as much work as with even lengths.
    count = max(options.steps - WARMUP_STEPS, 1)
    quantiles = ((at + 0.5) / count for at in range(count))
    drawn = [math.exp(options.length_sigma * statistics.NormalDist().inv_cdf(q)) for q in quantiles]
    random.Random(f"{options.seed} {replica}").shuffle(drawn)
    scale = options.length / statistics.mean(drawn)
    return [options.length] * WARMUP_STEPS + [max(1, round(scale * length)) for length in drawn]


class Optimizer(torch.optim.SGD):
    def step(self):
        self.clock.spend("optimizer")
        super().step()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, default="ddp")
    parser.add_argument("--stages", type=int, help="of a pipeline; default: one for each rank")
    parser.add_argument("--micro-batches", type=int, default=4, help="of a pipeline")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--length", type=int, help="train on sequences of this mean length")
    parser.add_argument(
        "--length-sigma", type=float, default=0, help="make the lengths uneven; not in a pipeline"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the order of the lengths")
    parser.add_argument("--device-ms", type=float, default=45, help="simulated time a step")
    parser.add_argument("--cpu-ms", type=float, default=0, help="busy time a step, beside that")
    parser.add_argument("--bucket-mb", type=float, default=25)
    parser.add_argument(
        "--slow",
        action="append",
        default=[],
        metavar="RANK:PHASE:MS[:FIRST:STOP[:EVERY]]",
        help="delay a rank in data, forward, backward or optimizer, or give it a real gc or "
        "checkpoint of about that length",
    )
    return parser


def train(options):
    """Gives the step times by the job's own timer, and a digest of this rank's final weights."""
    clock = Clock(options, dist.get_rank())
    torch.manual_seed(0)
    model, differentiate, replica, loads_data = LAYOUTS[options.layout](options, clock)
    optimizer = Optimizer(model.parameters(), lr=0.05)
    optimizer.clock = clock
    batches = [None] * options.steps
    if loads_data:
        batches = DataLoader(Batches(options, clock, replica), batch_size=None)
    ends = []
    for batch in batches:
        if options.length and loads_data:
            clock.relative_length = batch.size(1) / options.length
        optimizer.zero_grad()
        differentiate(batch)
        optimizer.step()
        ends.append(time.perf_counter())
        clock.begin_next_step()
    weights = [getattr(p, "to_local", p.detach)().detach().flatten() for p in model.parameters()]
    digest = hashlib.sha256(torch.cat(weights).numpy().tobytes()).hexdigest()
    return {"step_s": torch.tensor(ends, dtype=torch.float64).diff().tolist(), "weights": digest}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    result = train(parse_options().parse_args())
    if dist.get_rank() == 0:
        print(json.dumps(result))
    dist.destroy_process_group()
