"""examples/train.py under its own profiler, for steps 8-15. Takes the traces' folder first."""

import sys

import torch
import torch.distributed as dist

import train

dist.init_process_group("gloo")
profile = torch.profiler.profile(
    schedule=torch.profiler.schedule(wait=6, warmup=2, active=8, repeat=1),
    on_trace_ready=torch.profiler.tensorboard_trace_handler(sys.argv.pop(1), use_gzip=True),
)


class Loader(train.DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            yield batch
            profile.step()


train.DataLoader = Loader
with profile:
    train.train(train.parse_options().parse_args())
dist.destroy_process_group()
