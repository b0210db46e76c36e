"""Runs examples/train.py, or the GPU job, many times over, paying for `import torch` once.

Each job is real: its ranks are forked processes that meet on loopback, unless they are placed in
network namespaces.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit.commands import TRACECORR, environment, importing
from testkit.paths import EXAMPLES, PROGRAMS

SERVER = PROGRAMS / "fork_server.py"


class Jobs:
    """With `recorded`, the jobs run under `tracecorr run`, given these extra options.

    `gpu_python` is a command that starts a Python with a CUDA build of torch, for the GPU job.
    `programs` is the folder of the other jobs' train.py.
    """

    def __init__(self, recorded, *options, gpu_python=None, programs=EXAMPLES):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        wrapper = [*TRACECORR, "run", "-o", self._folder, "--no-report", *options, "--"]
        server = [*gpu_python, SERVER, "gpu"] if gpu_python else [sys.executable, SERVER]
        self._server = subprocess.Popen(
            [*(wrapper if recorded else []), *server],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment(**importing(PROGRAMS / "gpu" if gpu_python else programs)),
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
        if into is not None:
            Path(into).mkdir(parents=True, exist_ok=True)
            for log in (*self._folder.glob("*.tclog"), *self._folder.glob("*.tcparts")):
                shutil.move(log, into)
        if "error" in result:
            raise RuntimeError(result["error"])
        return result
