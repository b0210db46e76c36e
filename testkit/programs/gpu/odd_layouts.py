"""Data-parallel jobs that each do one unusual thing."""

import threading
import time

import torch
import torch.distributed as dist

from gpu_layouts import WIDTH, graphed, layout, model_of, plain, reduce_gradients, sgd


def reducing(model, then=lambda: None):
    def backward(loss):
        loss.backward()
        reduce_gradients(model)
        then()

    return plain(model, backward)


@layout("waits-in-cxx")
def waits_in_cxx(options):
    """The training stream waits as an extension would, through no call of Python's."""
    model, side = model_of(options), torch.cuda.Stream()

    def backward(loss):
        loss.backward()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for each in model.parameters():
                dist.all_reduce(each.grad)
        reduced = torch._C._CudaEventBase()
        reduced.record(side)
        reduced.wait(torch.cuda.current_stream())
        torch.cuda.synchronize()

    return plain(model, backward)


@layout("times-its-collectives")
def times_its_collectives(options):
    """It does the harm that tracecorr must not: a timing event behind a running collective."""
    model, side = model_of(options), torch.cuda.Stream()
    extra = torch.empty(1 << 26, device=options.device)
    train = reducing(model)

    def step(batch):
        with torch.cuda.stream(side):
            dist.all_reduce(extra)
            torch.cuda.Event(enable_timing=True).record()
        return train(batch)

    return step


@layout("graph-of-cxx")
def graph_of_cxx(options):
    """A collective in a graph that is captured and launched as an extension would."""
    graph, side, extra = torch._C._CUDAGraph(), torch.cuda.Stream(), torch.ones(8).cuda()
    dist.all_reduce(extra)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        graph.capture_begin(None, "global")
        dist.all_reduce(extra)
        graph.capture_end()
    return reducing(model_of(options), graph.replay)


@layout("graphed-layers")
def graphed_layers(options):
    sample = torch.empty(options.tokens, WIDTH, device=options.device, requires_grad=True)
    model = model_of(options)
    torch.cuda.make_graphed_callables(tuple(model), ((sample,),) * len(model), num_warmup_iters=1)
    return reducing(model)


@layout("slow-capture")
def slow_capture(options):
    """Another thread captures, strictly and slowly, while marks are still waiting to be read."""
    train, graphs = reducing(model_of(options)), []

    def capture(batch):
        torch.cuda.set_device(options.device)
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.stream(torch.cuda.Stream()):
            graphs[0].capture_begin()
            batch.mul_(1)
            time.sleep(0.5)
            graphs[0].capture_end()
        graphs.append("captured")

    def step(batch):
        loss = train(batch)
        if not graphs:
            thread = threading.Thread(target=capture, args=[batch])
            thread.start()
            thread.join()
            assert len(graphs) == 2
        return loss

    return step


@layout("with-gloo")
def with_gloo(options):
    """The hosts also meet, in the midst of each step, while their GPUs have work."""
    hosts = dist.new_group(backend="gloo")
    return reducing(model_of(options), lambda: dist.all_reduce(torch.ones(1), group=hosts))


@layout("keeps-futures")
def keeps_futures(options):
    """Gradients are reduced as they come, and awaited only once backward has returned."""
    model, futures = model_of(options), []
    for each in model.parameters():
        each.register_post_accumulate_grad_hook(
            lambda own: futures.append(dist.all_reduce(own.grad, async_op=True).get_future())
        )

    def backward(loss):
        loss.backward()
        while futures:
            futures.pop(0).wait()

    return plain(model, backward)


@layout("gathers")
def gathers(options):
    own, size = torch.ones(1024).cuda(), dist.get_world_size()
    whole = own.repeat(size) if dist.get_rank() == 0 else None
    return reducing(model_of(options), lambda: dist.gather_single(own, whole, dst=0))


@layout("annotated-graph")
def annotated_graph(options):
    import tracecorr

    model, counter = model_of(options), torch.zeros((), dtype=torch.float64).cuda()
    optimizer = sgd(model)

    def body(batch):
        with tracecorr.phase("both passes"):
            loss = model(batch).mean()
            loss.backward()
        reduce_gradients(model)
        optimizer.step()
        tracecorr.log(counted=counter)
        tracecorr.step()
        return loss

    train, steps = graphed(options, body), iter(range(options.steps))

    def step(batch):
        counter.copy_(torch.tensor(next(steps), dtype=torch.float64), non_blocking=True)
        return train(batch)

    return step
