"""Data-parallel jobs in which one rank runs short of GPU memory. Sizes are shares of the GPU's."""

import contextlib
import ctypes
import itertools

import torch
from torch import nn

from gpu_layouts import WIDTH, layout, model_of, plain


def share(options, of_memory):
    return int(of_memory * torch.cuda.get_device_properties(options.device).total_memory)


def block(options, of_memory):
    return torch.empty(share(options, of_memory), dtype=torch.uint8, device=options.device)


def fault(name):
    """The faulty rank calls it in each forward pass from --since on, with a list that it keeps."""

    def register(action):
        def build(options):
            model, kept, steps = model_of(options, count=1), [], itertools.count()

            def hook(*_):
                if next(steps) >= options.since and options.faulty:
                    action(options, kept)

            model.register_forward_pre_hook(hook)
            return plain(nn.parallel.DistributedDataParallel(model))

        return layout(name)(build)

    return register


@fault("keeps-outputs")
def keeps_outputs(options, kept):
    kept.append(block(options, 0.02))


@fault("never-fits")
def never_fits(options, kept):
    kept += [block(options, 0.3) for _ in range(4)]


@fault("fragments")
def fragments(options, kept):
    """A small tensor pins each of two large segments."""
    pinned = []
    for _ in range(2):
        block(options, 0.4)
        pinned += [block(options, 0.1), block(options, 0.25)]
    kept += pinned[::2]
    del pinned
    kept.append(block(options, 0.35))


@fault("mallocs")
def mallocs(options, kept):
    """As another library would."""
    size = ctypes.c_size_t(share(options, 0.7))
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), size)
    block(options, 0.4)


@fault("catches")
def catches(options, kept):
    if len(kept) < 3:
        kept.append(None)
        with contextlib.suppress(torch.OutOfMemoryError):
            block(options, 2)
        block(options, 0.5)
    # Nothing but the job may reset its peak.
    assert torch.cuda.max_memory_allocated() >= share(options, 0.5)


@fault("retries")
def retries(options, kept):
    """Neither stream can use the block that the other has cached."""
    kept += [torch.cuda.Stream() for _ in range(2 - len(kept))]
    for stream in kept:
        with torch.cuda.stream(stream):
            block(options, 0.6)


@layout("long-batch")
def long_batch(options):
    train, sizes = plain(model_of(options, count=1)), [options.tokens] * options.steps
    sizes[options.since] *= 40 if options.faulty else 1
    loader = iter(torch.utils.data.DataLoader(sizes, batch_size=None, collate_fn=torch.empty))
    return lambda batch: train(batch.new_empty(len(next(loader)), WIDTH))
