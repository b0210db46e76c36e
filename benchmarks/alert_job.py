"""A gloo job with many small collectives, and a fault that begins and ends by the clock.

Sleeps stand for the device. It prints when the fault began and ended, and its own mean steps.
"""

import argparse
import json
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--place", choices=["data", "forward"])
parser.add_argument("--ranks", type=int, nargs="*", default=[])
parser.add_argument("--delay-ms", type=float, default=0)
parser.add_argument("--seconds", type=float, nargs=3, help="before, during and after the fault")
parser.add_argument("--device-ms", type=float, default=50)
parser.add_argument("--collectives", type=int, default=16)
options = parser.parse_args()

dist.init_process_group("gloo")
stage = torch.zeros(1)


def dawdle(place):
    if place == options.place and stage.item() == 1 and dist.get_rank() in options.ranks:
        time.sleep(options.delay_ms / 1e3)


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            dawdle("data")
            yield torch.ones(4)


class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(options.device_ms / 1e3)
        dawdle("forward")
        return super().forward(x)


model = Model(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.0)
began, steps = [time.time()], [[], [], []]
for batch in torch.utils.data.DataLoader(Endless()):
    model(batch).sum().backward()
    for _ in range(options.collectives - 1):
        dist.all_reduce(model.bias.grad)
    optimizer.step()
    at, now = len(began) - 1, time.time()
    steps[at].append(now)
    stage[0] = at + (now > began[-1] + options.seconds[at])
    dist.broadcast(stage, 0)
    if stage.item() == 3:
        break
    if stage.item() > at:
        began.append(now)
if dist.get_rank() == 0:
    means = [(own[-1] - own[0]) / (len(own) - 1) for own in steps]
    print(json.dumps({"began": began[1], "ended": began[2], "step_s": means}))
dist.destroy_process_group()
