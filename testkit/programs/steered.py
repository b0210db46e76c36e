"""A gloo job that mostly sleeps, and that files in the folder given to it steer.

`slow-RANK` delays that rank's forward, `raise-RANK` makes it fail once, and `stop` ends the job.
While `block-RANK` is there that rank stays in its forward, and while `hold` is no attempt begins.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import tracecorr

orders = Path(sys.argv[1])
# Or a rank that torchrun has restarted may read its peer's old address.
store, rank, size = next(dist.rendezvous("env://"))
store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
stop = torch.zeros(1)
(orders / f"began-{rank}").touch()
while (orders / "hold").exists():
    time.sleep(0.05)
while not stop.item():
    with tracecorr.phase("forward"):
        time.sleep(0.25 if (orders / f"slow-{rank}").exists() else 0.1)
        while (orders / f"block-{rank}").exists():
            time.sleep(0.05)
    if (orders / f"raise-{rank}").exists():
        (orders / f"raise-{rank}").unlink()
        raise RuntimeError("told to")
    stop[0] = (orders / "stop").exists()
    dist.all_reduce(stop)
    tracecorr.step()
dist.destroy_process_group()
