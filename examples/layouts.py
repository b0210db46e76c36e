"""The model of train.py, and the ways to spread it over ranks."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

LAYERS = 3


class Share(NamedTuple):
    """One rank's part of the job."""

    model: nn.Module
    # Forward and backward over one batch.
    differentiate: Callable
    # Ranks of one replica see the same batches.
    replica: int
    loads_data: bool = True


class DeviceTime(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, clock, parts):
        context.clock, context.parts = clock, parts
        clock.spend("forward", *parts)
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        context.clock.spend("backward", *context.parts)
        return gradient, None, None


class Layer(nn.Module):
    def __init__(self, linear, clock, usual, planted):
        super().__init__()
        self.linear, self.clock, self.parts = linear, clock, (usual, planted)

    def forward(self, tensor):
        return DeviceTime.apply(self.linear(tensor).tanh(), self.clock, self.parts)


class Sum(torch.autograd.Function):
    """Sums over a group in one pass, and does nothing in the other."""

    @staticmethod
    def forward(context, tensor, group, in_pass):
        context.group, context.in_pass = group, in_pass
        tensor = tensor.clone()
        if in_pass == "forward":
            dist.all_reduce(tensor, group=group)
        return tensor

    @staticmethod
    def backward(context, gradient):
        if context.in_pass == "backward":
            gradient = gradient.clone()
            dist.all_reduce(gradient, group=context.group)
        return gradient, None, None


class SplitLinears(nn.Module):
    """Tensor parallelism: one matrix split by columns, then one split by rows."""

    def __init__(self, width, group):
        super().__init__()
        self.group, part = group, width // group.size()
        self.columns, self.rows = nn.Linear(width, part), nn.Linear(part, width, bias=False)

    def forward(self, tensor):
        hidden = self.columns(Sum.apply(tensor, self.group, "backward")).tanh()
        return Sum.apply(self.rows(hidden), self.group, "forward")


def target(batch):
    return batch.roll(1, -1).tanh()


def loss(output, wanted):
    return (output - wanted).square().mean()


def _stack(linear, clock):
    return nn.Sequential(*(Layer(linear(), clock, 1 / LAYERS, at == 1) for at in range(LAYERS)))


def _whole_batches(model, replica):
    return Share(model, lambda batch: loss(model(batch), target(batch)).backward(), replica)


def _mesh(name, size):
    shape = (dist.get_world_size() // size, size)
    return init_device_mesh("cpu", shape, mesh_dim_names=("data", name))


def ddp(options, clock):
    model = _stack(lambda: nn.Linear(options.width, options.width), clock)
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=options.bucket_mb)
    return _whole_batches(model, dist.get_rank())


def fsdp(options, clock):
    model = _stack(lambda: nn.Linear(options.width, options.width), clock)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return _whole_batches(model, dist.get_rank())


def grid(options, clock):
    """Neighbouring ranks split each layer in two, and DDP joins the pairs."""
    mesh = _mesh("tensor", 2)
    torch.manual_seed(mesh.get_local_rank("tensor"))
    model = nn.parallel.DistributedDataParallel(
        _stack(lambda: SplitLinears(options.width, mesh.get_group("tensor")), clock),
        process_group=mesh.get_group("data"),
        bucket_cap_mb=options.bucket_mb,
    )
    return _whole_batches(model, mesh.get_local_rank("data"))


def pipeline(options, clock):
    """A 1F1B schedule over neighbouring ranks. With fewer stages than ranks, it has replicas."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B  # slow to import

    stages = options.stages or dist.get_world_size()
    mesh = _mesh("stage", stages)
    at, replicas = mesh.get_local_rank("stage"), mesh.get_group("data")
    part = 1 / options.micro_batches
    model = Layer(nn.Linear(options.width, options.width), clock, part, part)
    stage = PipelineStage(model, at, stages, torch.device("cpu"), group=mesh.get_group("stage"))
    schedule = Schedule1F1B(stage, options.micro_batches, loss_fn=loss)

    def differentiate(batch):
        inputs = [batch] if stage.is_first else []
        schedule.step(*inputs, target=target(batch) if stage.is_last else None)
        if replicas.size() > 1:
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad.div_(replicas.size()), group=replicas)

    return Share(model, differentiate, replicas.rank(), stage.is_first or stage.is_last)


LAYOUTS = {"ddp": ddp, "fsdp": fsdp, "grid": grid, "pipeline": pipeline}
