"""A DDP-like loop on a fake GPU, whose queue runs far behind the host on a clock of its own.

Each step queues 10 ms of forward and 20 ms of backward, 15 ms more on rank 1, and an all-reduce.
The host takes next to no time, so only device times show the straggler. Gloo stands in for NCCL.
"""

import sys
import time
import types

import torch
import torch.distributed as dist

MS = 1_000_000
STEPS = 20
dist.init_process_group("gloo")
rank = dist.get_rank()
probes = sys.modules["tracecorr_collectors.torch_probes.collectives"]
cells = [cell.cell_contents for cell in dist.Work.wait.__closure__]
hooks = [c.cell_contents for cell in cells for c in getattr(cell, "__closure__", None) or ()]
collectives = next(
    h.__self__ for h in hooks if isinstance(getattr(h, "__self__", 0), probes.Collectives)
)
clock = collectives._clock


class Stream:
    def __init__(self, *args, **kwargs):
        self.free = 0
        # What the collective that is being issued will end at, once its start has been marked.
        self.collective_end = None

    def run(self, ms):
        self.free = max(self.free, time.monotonic_ns()) + ms * MS


class Event:
    made = 0

    def __init__(self, enable_timing):
        Event.made += 1

    def record(self, stream):
        assert not cuda.capturing
        self.time = max(stream.free, time.monotonic_ns())
        if stream.collective_end:
            stream.free, stream.collective_end = stream.collective_end, None

    def query(self):
        assert not cuda.capturing
        return time.monotonic_ns() >= self.time

    def elapsed_time(self, later):
        assert self.query() and later.query()
        return (later.time - self.time) * (1 + 30e-6) / MS


main = Stream()
cuda = clock._cuda = types.SimpleNamespace(
    Stream=Stream,
    Event=Event,
    capturing=False,
    current_device=lambda: 0,
    current_stream=lambda device: main,
    is_current_stream_capturing=lambda: cuda.capturing,
    get_device_properties=lambda device: types.SimpleNamespace(),
)
on_gpu = types.SimpleNamespace(
    is_cpu=False, is_meta=False, device=types.SimpleNamespace(type="cuda", index=0)
)
clock.use(on_gpu.device)
probes._measure = lambda payload: (4, on_gpu)
dist.get_backend_config = lambda group: "cuda:nccl"
store = dist.distributed_c10d._get_default_store()


def all_reduce(step):
    store.set(f"{step}/{rank}", str(max(main.free, time.monotonic_ns())))
    main.collective_end = max(int(store.get(f"{step}/{other}")) for other in (0, 1)) + MS
    dist.all_reduce(torch.ones(1))


model = torch.nn.Linear(2, 1)
model.register_forward_hook(lambda *_: main.run(10))
model.weight.register_hook(lambda _: main.run(20 + 15 * rank))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(STEPS):
    model(torch.ones(2)).sum().backward()
    all_reduce(step)
    optimizer.step()
    if step % 4 == 3:  # as loss.item() would
        time.sleep(max(main.free - time.monotonic_ns(), 0) / 1e9)

cuda.capturing = True
model(torch.ones(2))
clock.collect()
cuda.capturing = False
time.sleep(0.1)
assert Event.made < 100, "events are not reused"
dist.destroy_process_group()
