"""One rank that issues 2,000 collectives a second. For each line that it reads, it runs a block of
steps and prints how long that took. The arguments: how it calls them, the device, how many a step.

The work between two collectives lasts a fixed time, so that the machine's pace cancels out. It is
real, and pushes the collector out of the CPU's caches. The job never idles and keeps to one core,
so its CPU time is its wall time less what other programs take.
"""

import json
import os
import sys
import time

import torch
import torch.distributed as dist

LAYERS, WORK_S = int(sys.argv[3]), 450e-6
STEPS = 64 if LAYERS <= 100 else 32
CALLS = {
    "blocking": lambda x: dist.all_reduce(x),
    "functional": lambda x: torch.ops._c10d_functional.wait_tensor(
        torch.ops._c10d_functional.all_reduce(x, "sum", "0")
    ),
}


class Model(torch.nn.Linear):
    def forward(self, x):
        for _ in range(LAYERS):
            until = time.process_time() + WORK_S
            torch.mm(matrix, matrix)
            while time.process_time() < until:
                pass
            call(small)
        return super().forward(x)


if "tracecorr_collectors" in sys.modules:
    from tracecorr_collectors import budget

    # The first block stands for the first minute. Neither the pauses between blocks nor the time
    # that other programs take may pass for steps, which would make recording seem cheap.
    def review_once(self, now, *shares, review=budget.Budget.review):
        review(self, self._since + int((time.process_time() - start) * 1e9), *shares)
        self.next_review = 1 << 62

    budget.SPAN_NS, budget.Budget.review = 2 * 10**9, review_once

# With gloo's thread on the same core, a call does not wait for another core to wake.
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
call, device = CALLS[sys.argv[1]], torch.device(sys.argv[2])
backend = "nccl" if device.type == "cuda" else "gloo"
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
matrix, small = torch.rand(200, 200), torch.ones(256, device=device)
model = Model(256, 1, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for _ in sys.stdin:
    start = time.process_time()
    for _ in range(STEPS):
        model(small).backward()
        optimizer.step()
    print(json.dumps({"s": time.process_time() - start, "steps": STEPS}), flush=True)
dist.destroy_process_group()
