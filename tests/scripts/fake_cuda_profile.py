"""Ten steps on a fake CUDA of some release, of which some are captured into a graph.

fake_cuda_profile.py RELEASE CAPTURED... prints what a real device would have felt, and when.
"""

import json
import os
import sys

import torch
from torch.autograd import profiler

import tracecorr

torch.version.cuda, captured = sys.argv[1], set(map(int, sys.argv[2:]))
felt, step = [], 0


def noted(name, call):
    def noting(*args, **kwargs):
        felt.append([name, step, os.environ.get("TEARDOWN_CUPTI")])
        return call(*args, **kwargs)

    return noting


torch.cuda.is_initialized = lambda: True
torch._C._cuda_isCurrentStreamCapturing = lambda: step in captured
torch.cuda.synchronize = noted("wait", lambda: None)
profiler._enable_profiler = noted("start", profiler._enable_profiler)
profiler._disable_profiler = noted("stop", profiler._disable_profiler)
for _ in range(10):
    torch.ones(2).sum()
    step += 1
    tracecorr.step()
print(json.dumps(felt))
