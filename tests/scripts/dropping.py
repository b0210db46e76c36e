"""A gloo job with small segments, whose rank 1 is slow from step 100 on: STEPS."""

import sys
import time

import torch
import torch.distributed as dist

import tracecorr
from tracecorr_collectors.storage import layout

layout.SEGMENT = layout.FRAME
dist.init_process_group("gloo")
for step in range(int(sys.argv[1])):
    with tracecorr.phase("data"):
        time.sleep(0.014 if dist.get_rank() == 1 and step >= 100 else 0.004)
    with tracecorr.phase("forward"):
        tracecorr.log(**{f"metric{at}": 1 for at in range(40)})
        time.sleep(0.006)
    dist.all_reduce(torch.ones(4))
    tracecorr.step()
dist.destroy_process_group()
