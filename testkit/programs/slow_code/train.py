"""A DDP job with a delay in ordinary code, which it times itself. Sleeps stand for device time."""

import argparse
import ctypes
import hashlib
import multiprocessing
import time

import torch
import torch.distributed as dist

HOLDING_GIL = ctypes.PyDLL(None)


def parse_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--function", help="the one that is slow")
    parser.add_argument("--rank", type=int, help="on which it is; all, by default")
    parser.add_argument("--first", type=int, default=0, help="the step from which it is")
    parser.add_argument("--delay-ms", type=float, default=20)
    parser.add_argument("--device-ms", type=float, default=30)
    parser.add_argument("--slow-device", type=float, default=1, help="a factor, on that rank")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200)
    return parser


class Fault:
    def __init__(self, options):
        self.options, self.step = options, 0
        self.here = options.rank in (None, dist.get_rank())
        # The seconds and the calls, which the loader's workers add to.
        self.spent = multiprocessing.Array("d", 2)

    def seconds(self, function, step=None):
        on = self.here and (self.step if step is None else step) >= self.options.first
        return self.options.delay_ms / 1e3 if on and function == self.options.function else 0

    def note(self, began):
        with self.spent.get_lock():
            self.spent[0] += time.perf_counter() - began
            self.spent[1] += 1


def pause(seconds):
    """A helper that every rank calls."""
    time.sleep(seconds)


class Device(torch.autograd.Function):
    @staticmethod
    def forward(context, values, seconds):
        context.seconds = seconds
        pause(seconds / 3)
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        pause(2 * context.seconds / 3)
        return gradient, None


class Model(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.layer, self.seconds = torch.nn.Linear(8, 8), seconds

    def forward(self, values):
        return Device.apply(self.layer(values), self.seconds)


class Images(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return self.fault.options.steps

    def __getitem__(self, step):
        return step, self.decode(step)

    def decode(self, step):
        if seconds := self.fault.seconds("decode", step):
            began = time.perf_counter()
            time.sleep(seconds)
            self.fault.note(began)
        return [step / 100] * 8

    def collate(self, items):
        if seconds := self.fault.seconds("collate", items[0][0]):
            began = time.perf_counter()
            time.sleep(seconds)
            self.fault.note(began)
        return [image for _, image in items]


class Extras:
    def __init__(self, fault):
        self.fault = fault

    def on_step_end(self):
        self.log_histograms()
        self.compress()

    def log_histograms(self):
        if seconds := self.fault.seconds("log_histograms"):
            began = time.perf_counter()
            pause(seconds * 0.6)
            pause(seconds * 0.4)
            self.fault.note(began)

    def compress(self):
        if seconds := self.fault.seconds("compress"):
            began = time.perf_counter()
            HOLDING_GIL.usleep(int(seconds * 1e6))
            self.fault.note(began)

    def check_activations(self, *_):
        if seconds := self.fault.seconds("check_activations"):
            began = time.perf_counter()
            pause(seconds)
            self.fault.note(began)

    def check_gradient(self, _):
        if seconds := self.fault.seconds("check_gradient"):
            began = time.perf_counter()
            time.sleep(seconds)
            self.fault.note(began)


def train_step(model, optimizer, batch, fault):
    model(torch.tensor(batch)).square().mean().backward()
    if seconds := fault.seconds("train_step"):
        began = time.perf_counter()
        time.sleep(seconds)
        fault.note(began)
    optimizer.step()
    optimizer.zero_grad()


def train(options):
    """The delay's mean length in seconds, and a digest of the weights."""
    torch.manual_seed(0)
    fault = Fault(options)
    images, extras = Images(fault), Extras(fault)
    plain = Model(options.device_ms / 1e3 * (options.slow_device if fault.here else 1))
    plain.layer.register_forward_hook(extras.check_activations)
    plain.layer.weight.register_hook(extras.check_gradient)
    model = torch.nn.parallel.DistributedDataParallel(plain)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        images, num_workers=options.workers, collate_fn=images.collate
    )
    for fault.step, batch in enumerate(loader):
        train_step(model, optimizer, batch, fault)
        extras.on_step_end()
    spent = torch.tensor(fault.spent[:], dtype=torch.float64)
    dist.all_reduce(spent)
    weights = str([each.tolist() for each in model.parameters()]).encode()
    delay_s = float(spent[0] / spent[1].clamp(1))
    return {"delay_s": delay_s, "weights": hashlib.sha256(weights).hexdigest()}
