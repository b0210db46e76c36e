"""A gloo job that mostly sleeps, and that files in the folder given to it steer.

`slow-RANK` adds an operator to that rank's forward, `starve-RANK` blocks its loader's worker, and
`stop` ends the job.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

orders = Path(sys.argv[1])
dist.init_process_group("gloo")
rank, stop = dist.get_rank(), torch.zeros(1)


@torch.library.custom_op("askable::dawdle", mutates_args=())
def dawdle(x: torch.Tensor) -> None:
    time.sleep(0.08)


def decode():
    while (orders / f"starve-{rank}").exists():
        time.sleep(0.05)
    return torch.ones(4)


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield decode()


class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.05)
        if (orders / f"slow-{rank}").exists():
            dawdle(x)
        return super().forward(x)


model = Model(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.0)
for step, batch in enumerate(torch.utils.data.DataLoader(Endless(), num_workers=1)):
    model(batch).sum().backward()
    stop[0] = (orders / "stop").exists()
    dist.all_reduce(stop)
    optimizer.step()
    if step == 5:
        (orders / f"began-{rank}").touch()
    if stop.item():
        break
dist.destroy_process_group()
