"""Prints what torch.compile did and the weights it gave, with or without the collector."""

import json

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.layers, self.breaks = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1)), breaks
        self.layers[0].register_forward_hook(lambda module, inputs, output: output * 2)

    def forward(self, batch):
        if self.breaks:
            torch._dynamo.graph_break()
        return self.layers(batch)


def train(style):
    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block(breaks=style == "graph break"))
    optimizer = torch.optim.Adam(model.parameters())
    options = {"backend": "aot_eager", "fullgraph": style in ("module", "in place", "function")}
    call = model

    def step(batch):
        call(batch).sum().backward()
        dist.all_reduce(batch.clone())
        optimizer.step()

    if style in ("module", "graph break"):
        call = torch.compile(model, **options)
    elif style == "in place":
        model[0].compile(**options)
    elif style == "function":
        call = torch.compile(lambda batch: model(batch).relu(), **options)
    elif style == "ddp":
        call = torch.compile(nn.parallel.DistributedDataParallel(model), **options)
    elif style == "optimizer":
        optimizer.step = torch.compile(optimizer.step, **options)
    elif style == "whole step":
        step = torch.compile(step, **options)
    for batch in DataLoader(torch.randn(12, 4), 3, shuffle=True):
        step(batch)
    return {
        "graphs": counters["stats"]["unique_graphs"],
        "breaks": sum(counters["graph_break"].values()),
        "frames": counters["frames"]["total"],
        "weights": model[0].layers[0].weight.tolist(),
    }


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
styles = "module", "in place", "function", "graph break", "ddp", "optimizer", "whole step"
print(json.dumps({style: train(style) for style in styles}))
torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4)))(torch.ones(4))
torch.export.export(Block(), (torch.ones(4),))
dist.destroy_process_group()
