"""Ways to spread one model over GPUs. Each gives a function from a batch to its loss."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH, HIDDEN, BLOCKS = 2048, 16384, 4
LAYOUTS = {}


def layout(name):
    return lambda build: LAYOUTS.setdefault(name, build)


class Block(nn.Module):
    def __init__(self, hidden=HIDDEN):
        super().__init__()
        self.up = nn.Linear(WIDTH, hidden, bias=False)
        self.down = nn.Linear(hidden, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


def model_of(options, block=Block, count=BLOCKS):
    with options.device:
        return nn.Sequential(*(block() for _ in range(count)))


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-4, foreach=False)


def plain(model, backward=torch.Tensor.backward):
    optimizer = sgd(model)

    def step(batch):
        loss = model(batch).square().mean()
        backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def reduce_gradients(model, group=None):
    works = [dist.all_reduce(each.grad, group=group, async_op=True) for each in model.parameters()]
    for work in works:
        work.wait()


def mesh(*names):
    return init_device_mesh("cuda", (dist.get_world_size() // 2, 2), mesh_dim_names=names)


def sharded(model, over=None):
    for module in (*model, model):
        fully_shard(module, mesh=over)
    return plain(model)


@layout("ddp")
def ddp(options):
    model = model_of(options)
    # With a buffer, as batch normalisation has, DDP also broadcasts before each forward pass.
    model.register_buffer("statistics", torch.zeros(64, device=options.device))
    return plain(nn.parallel.DistributedDataParallel(model))


@layout("ddp-hook")
def ddp_hook(options):
    model = nn.parallel.DistributedDataParallel(model_of(options))
    model.register_comm_hook(None, bf16_compress_hook)
    return plain(model)


@layout("compiled-autograd")
def compiled_autograd(options):
    model = model_of(options)

    def backward(loss):
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
        reduce_gradients(model)

    return plain(model, backward)


@layout("autograd-grad")
def autograd_grad(options):
    model = model_of(options)

    def backward(loss):
        parameters = list(model.parameters())
        for each, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            each.grad = gradient
        reduce_gradients(model)

    return plain(model, backward)


@layout("fsdp1")
def fsdp1(options):
    policy = ModuleWrapPolicy([Block])
    return plain(FullyShardedDataParallel(model_of(options), auto_wrap_policy=policy))


@layout("fsdp2")
def fsdp2(options):
    return sharded(model_of(options))


@layout("hsdp")
def hsdp(options):
    return sharded(model_of(options), mesh("replicate", "shard"))


@layout("tp-fsdp2")
def tp_fsdp2(options):
    grid, model = mesh("dp", "tp"), model_of(options, lambda: Block(HIDDEN * 2))
    for block in model:
        parallelize_module(block, grid["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return sharded(model, grid["dp"])


class PassAround(torch.autograd.Function):
    """As ring attention: each part goes to the neighbour on a side stream while another is used.

    The stream and the event are torch's generic ones, which device-neutral code uses.
    """

    @staticmethod
    def forward(context, x, weight, group, side):
        context.kept = weight, group, side
        return PassAround.ring(x, *context.kept)

    @staticmethod
    def backward(context, gradient):
        return PassAround.ring(gradient, *context.kept), None, None, None

    @staticmethod
    def ring(x, weight, group, side):
        peer = dist.get_global_rank(group, 1 - group.rank())
        main, arrived = torch.accelerator.current_stream(), torch.Event()
        theirs = torch.empty_like(x)
        side.wait_stream(main)
        torch.accelerator.set_stream(side)
        both = [dist.P2POp(dist.isend, x, peer, group), dist.P2POp(dist.irecv, theirs, peer, group)]
        for work in dist.batch_isend_irecv(both):
            work.wait()
        arrived.record(side)
        torch.accelerator.set_stream(main)
        own = x @ weight @ weight @ weight
        main.wait_event(arrived)
        return own + theirs @ weight


@layout("context-parallel")
def context_parallel(options):
    group, side = mesh("dp", "cp").get_group("cp"), torch.Stream(options.device)
    weight = torch.eye(WIDTH, device=options.device)

    class Attending(Block):
        def forward(self, x):
            return PassAround.apply(super().forward(x), weight, group, side)

    return sharded(model_of(options, Attending))


class ColumnLinear(torch.autograd.Function):
    """As Megatron's: the input's gradient is reduced while the weight's is computed."""

    @staticmethod
    def forward(context, x, weight, group):
        context.save_for_backward(x, weight)
        context.group = group
        return x @ weight.t()

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        of_input = gradient @ weight
        work = dist.all_reduce(of_input, group=context.group, async_op=True)
        of_weight = gradient.t() @ x
        work.wait()
        return of_input, of_weight, None


class Reduce(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient, None


@layout("megatron-style")
def megatron_style(options):
    grid = mesh("dp", "tp")
    group = grid.get_group("tp")

    class Parallel(Block):
        def forward(self, x):
            hidden = ColumnLinear.apply(x, self.up.weight, group).relu()
            return x + Reduce.apply(self.down(hidden), group)

    model = model_of(options, Parallel)

    def backward(loss):
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(loss,),
            grad_tensors=(torch.ones_like(loss),),
            keep_graph=False,
            create_graph=False,
            inputs=(),
            allow_unreachable=True,
            accumulate_grad=True,
        )
        reduce_gradients(model, grid.get_group("dp"))

    return plain(model, backward)


@layout("experts")
def experts(options):
    def exchanged(x):
        return all_to_all_single_autograd(x, None, None, dist.group.WORLD) * 1

    class Expert(Block):
        def forward(self, x):
            return exchanged(super().forward(exchanged(x)))

    return plain(model_of(options, Expert))


@layout("pipeline")
def pipeline(options):
    """Two stages, twice over. All microbatches go forward, and then all go back."""
    grid, model = mesh("dp", "pp"), model_of(options, count=BLOCKS // 2)
    stage, peer, optimizer = grid["pp"].get_local_rank(), dist.get_rank() ^ 1, sgd(model)

    def trade(operation, tensor):
        for work in dist.batch_isend_irecv([dist.P2POp(operation, tensor, peer)]):
            work.wait()
        return tensor

    def step(batch):
        passes = []
        for x in batch.chunk(4):
            x = (trade(dist.irecv, torch.empty_like(x)) if stage else x).requires_grad_()
            y = model(x)
            passes.append((x, y.mean() if stage else trade(dist.isend, y)))
        for x, y in passes:
            y.backward(None if stage else trade(dist.irecv, torch.empty_like(y)))
            if stage:
                trade(dist.isend, x.grad)
        reduce_gradients(model, grid.get_group("dp"))
        optimizer.step()
        optimizer.zero_grad()
        return y.detach().sum()

    return step


def graphed(options, body, after=lambda: None):
    """`body` runs eagerly once, on a side stream as torch asks, and from then on as a graph."""
    graph, side, kept = torch.cuda.CUDAGraph(), torch.cuda.Stream(), {}
    options.warm_up = 2  # the capture follows the first step

    def step(batch):
        if not kept:
            kept["batch"] = batch.clone()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                loss = body(kept["batch"]).detach()
            torch.cuda.current_stream().wait_stream(side)
            after()
            with torch.cuda.graph(graph):
                kept["loss"] = body(kept["batch"])
            return loss
        kept["batch"].copy_(batch)
        graph.replay()
        after()
        return kept["loss"]

    return step


@layout("graph")
def graph(options):
    model = model_of(options)

    def body(batch):
        model.zero_grad(set_to_none=False)
        loss = model(batch).square().mean()
        loss.backward()
        reduce_gradients(model)
        return loss

    return graphed(options, body, sgd(model).step)


@layout("graph-fsdp2")
def graph_fsdp2(options):
    """The optimizer is in the graph too, and so are side streams."""
    return graphed(options, fsdp2(options))
