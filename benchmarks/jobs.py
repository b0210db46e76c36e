"""Runs examples/train.py, or a job of tests/gpu, many times over, paying for `import torch` once.

Each job is real: its ranks are forked processes that meet on loopback, unless they are placed in
network namespaces.
"""

import contextlib
import ctypes
import gc
import json
import multiprocessing
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLONE_NEWUTS, CLONE_NEWNET, PR_SET_CHILD_SUBREAPER = 0x04000000, 0x40000000, 36
AGENT_PATIENCE_S = 5


class Jobs:
    """With `recorded`, the jobs run under `tracecorr run`, given these extra options.

    `gpu_python` is a command that starts a Python with a CUDA build of torch, for the GPU job.
    """

    def __init__(self, recorded, *options, gpu_python=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        wrapper = [sys.executable, "-m", "tracecorr", "run", "-o", self._folder, *options, "--"]
        server = [*gpu_python, __file__, "gpu"] if gpu_python else [sys.executable, __file__]
        self._server = subprocess.Popen(
            [*(wrapper if recorded else []), *server],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.communicate()
        self._scratch.cleanup()

    def run(self, ranks, arguments, into=None, places=None):
        """What train.py would print. The job's logs move to the folder `into`.

        `places` has a dict for each rank, with any of: `env`, `cpus`, and a `host` name with its
        network `namespace` and the `master`'s address.
        """
        order = [places or [{}] * ranks, list(map(str, arguments))]
        print(json.dumps(order), file=self._server.stdin, flush=True)
        result = json.loads(self._server.stdout.readline())
        if "error" in result:
            raise RuntimeError(result["error"])
        if into is not None:
            Path(into).mkdir(parents=True, exist_ok=True)
            for log in self._folder.glob("*.tclog"):
                shutil.move(log, into)
        return result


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
    sys.path.insert(0, str(ROOT / "examples"))
    # The first optimizer and the first pipeline would import these in every rank.
    import torch._dynamo
    import torch.distributed as dist
    import torch.distributed.pipelining  # noqa: F401

    if sys.argv[1:] == ["gpu"]:
        sys.path.insert(0, str(ROOT / "tests" / "gpu"))
        import layout_job

        _serve(layout_job.main)
    else:
        import train

        _serve(_train)
