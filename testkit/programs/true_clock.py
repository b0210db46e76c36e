"""examples/train.py, which also prints how its clock, set by faketime, relates to the real one."""

import ctypes
import json
import os
import platform
import time

import torch.distributed as dist

import train

CLOCK_GETTIME = {"x86_64": 228, "aarch64": 113}[platform.machine()]
# From libc by name, so that it is not the one that faketime puts in front.
syscall = ctypes.CDLL("libc.so.6").syscall


def reading():
    samples, real = [], (ctypes.c_long * 2)()
    for _ in range(200):
        before = time.time_ns()
        syscall(CLOCK_GETTIME, 0, real)
        after = time.time_ns()
        samples.append((after - before, real[0] * 10**9 + real[1], (before + after) // 2))
    return min(samples)[1:]


dist.init_process_group("gloo")
first = reading()
train.train(train.parse_options().parse_args())
os.write(1, json.dumps([dist.get_rank(), [first, reading()]]).encode() + b"\n")
dist.destroy_process_group()
