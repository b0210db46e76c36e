"""Orders for windows, as an agent would give them, on a fake CUDA of some release.

asked_windows.py RELEASE prints what a real device would have felt.
"""

import json
import os
import sys
import time

import torch
from torch.autograd import profiler

import tracecorr
from tracecorr_collectors import startup
from tracecorr_collectors.torch_probes import cupti

# At each step: windows, and whether they are forced.
ORDERS = {
    1: ["4 7 0"],
    2: ["5 9 1", "3 6 1", "5 7 1"],
    6: ["6 8 0"],
    10: ["8 10 0", "9 12 0", "3 6 0"],
    14: ["15 17 0"],
    18: ["19 29 0", "40 41 0"],
}
torch.version.cuda, cupti.SETTLE_S = sys.argv[1], 0.3
loop, felt, hooked = startup.annotations_api._loop, [], []


def noted(name, call):
    def noting(*args, **kwargs):
        felt.append([name, time.monotonic(), os.environ.get("TEARDOWN_CUPTI")])
        return call(*args, **kwargs)

    return noting


torch.cuda.is_initialized = lambda: True
torch._C._cuda_isCurrentStreamCapturing = lambda: False
torch.cuda.synchronize = lambda: None
profiler._enable_profiler = noted("start", profiler._enable_profiler)
profiler._disable_profiler = noted("stop", profiler._disable_profiler)
loop.lifeline.check = lambda: loop.lifeline._obey(
    "".join(f"profile {order}\n" for order in ORDERS.get(loop.manual_steps, []))
)
for step in range(21):
    if step == 14:
        theirs = profiler.profile().__enter__()
    if step == 17:
        theirs.__exit__(None, None, None)
    torch.ones(2).sum()
    hooked += [step] if loop.on_step else []
    loop.lifeline.next_check = 0
    tracecorr.step()
print(json.dumps({"felt": felt, "hooked": hooked, "theirs": len(theirs.function_events)}))
