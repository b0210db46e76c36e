"""Forks the ranks of each job that `Jobs` writes to its stdin, and prints what rank 0 returns."""

import contextlib
import ctypes
import gc
import json
import multiprocessing
import os
import platform
import socket
import sys
import tempfile
import time
import traceback

CLONE_NEWUTS, CLONE_NEWNET, PR_SET_CHILD_SUBREAPER = 0x04000000, 0x40000000, 36
AGENT_PATIENCE_S = 5


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def _move_to(place):
    os.environ.update(place.get("env", {}))
    if "cpus" in place:
        os.sched_setaffinity(0, place["cpus"])
    if "namespace" in place:
        with open(place["namespace"]) as namespace:
            _libc("setns", namespace.fileno(), CLONE_NEWNET)
        _libc("unshare", CLONE_NEWUTS)
        socket.sethostname(place["host"])
        platform._uname_cache = None  # it holds the parent's host name


def _train(rank, size, meeting, arguments):
    dist.init_process_group("gloo", meeting, rank=rank, world_size=size)
    result = train.train(train.parse_options().parse_args(arguments))
    dist.barrier()
    dist.destroy_process_group()
    return result


def _rank(job, rank, places, store, arguments, results):
    try:
        _move_to(places[rank])
        master = places[rank].get("master")
        meeting = f"tcp://{master}:29500" if master else f"file://{store}"
        os.dup2(2, 1)  # what a framework prints must not pass for a result
        result = job(rank, len(places), meeting, arguments)
    except BaseException as error:
        results.put({"error": "".join(traceback.format_exception(error))})
        raise
    if rank == 0:
        results.put(result)


def _await_agents():
    """They outlive the ranks by a moment, and their logs must be whole before they move."""
    deadline = time.monotonic() + AGENT_PATIENCE_S
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            os.waitpid(-1, os.WNOHANG)
            time.sleep(0.005)


def _serve(job):
    if sys.platform == "linux":
        _libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # the agents become our children
    gc.freeze()  # or a rank's first full collection would copy every page that it shares with us
    context = multiprocessing.get_context("fork")
    for line in sys.stdin:
        places, arguments = json.loads(line)
        results = context.Queue()
        with tempfile.TemporaryDirectory() as folder:
            processes = [
                context.Process(
                    target=_rank, args=(job, rank, places, f"{folder}/store", arguments, results)
                )
                for rank in range(len(places))
            ]
            for process in processes:
                process.start()
            result = results.get()
            for process in processes:
                process.join(10)
                process.kill()
                process.join()
        _await_agents()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    # The first optimizer and the first pipeline would import these in every rank.
    import torch._dynamo
    import torch.distributed as dist
    import torch.distributed.pipelining

    if sys.argv[1:] == ["gpu"]:
        # As DeepSpeed, megatron-core and torch.compile would. The first two cannot be imported
        # here themselves, as they ask CUDA for its devices, after which no rank can be forked.
        import torch._dynamo.repro.after_dynamo
        import torch._inductor.compile_fx  # noqa: F401

        import layout_job

        _serve(layout_job.main)
    else:
        import train

        _serve(_train)
