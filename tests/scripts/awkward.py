"""Two ranks that wait in ways which the collector sees only in part. Rank 1 is slow."""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

dist.init_process_group("gloo")
rank, style = dist.get_rank(), sys.argv[1]
model = torch.nn.Linear(64, 64)
model.register_forward_hook(lambda *_: time.sleep(0.02 + 0.02 * rank))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if style == "chained":
    model = torch.nn.parallel.DistributedDataParallel(model)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
for _ in range(20):
    model(torch.ones(64)).sum().backward()
    if style == "polling":
        work = dist.all_reduce(torch.ones(1), async_op=True)
        while not work.is_completed():
            time.sleep(0.001)
        work.wait()
    optimizer.step()
if style == "polling":  # and leaves an operation in flight at exit
    time.sleep(1.5 * rank)
    dist.all_reduce(torch.ones(1), async_op=True)
else:
    dist.destroy_process_group()
