"""A DDP job on every visible GPU. Arguments: the rank, the world size, a store file, a mode."""

import json
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

rank, size, store, mode = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
torch.cuda.set_device(rank)
dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size)
torch.manual_seed(0)
layers = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(8))).cuda()
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch, extra = torch.randn(3072, 4096, device="cuda"), torch.ones(1 << 22, device="cuda")
losses = []
for step in range(60):
    if step == 10:
        torch.cuda.synchronize()
        began = time.perf_counter()
        torch.cuda.set_sync_debug_mode("error" if mode == "plain" else "default")
    loss = model(batch).square().mean()
    loss.backward()
    dist.all_reduce(extra, dist.ReduceOp.AVG)
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.detach())
torch.cuda.set_sync_debug_mode("default")
torch.cuda.synchronize()
step_s = (time.perf_counter() - began) / 50

graph = torch.cuda.CUDAGraph()
with torch.no_grad(), torch.cuda.graph(graph):
    layers(batch)
graph.replay()
torch.cuda.synchronize()
print(json.dumps({"step_s": step_s, "losses": torch.stack(losses).tolist()}))
dist.destroy_process_group()
