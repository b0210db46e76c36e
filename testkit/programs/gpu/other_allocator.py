"""A few steps on the stand-in. With `pluggable`, its allocator is a pair of C functions."""

import os
import sys

import torch

import tracecorr

if sys.argv[1] == "pluggable":
    library = os.environ["LD_PRELOAD"]
    allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "standin_malloc", "standin_free")
    torch.cuda.memory.change_current_allocator(allocator)
weight = torch.ones(8, device="cuda", requires_grad=True)
for _ in range(3):
    weight.square().sum().backward()
    tracecorr.step()
