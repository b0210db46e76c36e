"""Starts witness_job.py on two ranks under torchrun, and finds its processes from outside."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

JOB = Path(__file__).resolve().parent / "witness_job.py"
RANKS = 2
# Every descendant inherits it, the agent too, which is no child of anything in the job.
MARK = "WITNESSED_JOB"


class Witnessed:
    """With `run`, the job is recorded into that folder. Its own files go to `folder`."""

    def __init__(self, folder, steps, period_s, run=None):
        self.folder, self._mark = Path(folder), os.urandom(8).hex()
        self.folder.mkdir(parents=True)
        wrapper = [sys.executable, "-m", "tracecorr", "run", "-o", run, "--"] if run else []
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        torchrun += ["--local-addr", "127.0.0.1", "--nproc-per-node", RANKS]
        env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", MARK: self._mark}
        with open(self.folder / "output", "w") as output:
            self.process = subprocess.Popen(
                list(map(str, [*wrapper, *torchrun, JOB, self.folder, steps, period_s])),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def said(self, rank):
        """The last value that the rank gave for each key."""
        path = self.folder / f"{rank}.txt"
        return dict(map(str.split, path.read_text().splitlines())) if path.exists() else {}

    def output(self):
        return (self.folder / "output").read_text()

    def processes(self):
        """All that this job started and that still runs."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARK) == self._mark
        ]

    def rank(self, rank):
        pid = self.said(rank).get("pid")
        return next((each for each in self.processes() if str(each.pid) == pid), None)

    def agent(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[1:] == ["-m", "tracecorr_collectors.agent"]:
                    return process
        return None

    def wait_until(self, condition):
        """False if the command ended first."""
        while not condition():
            if self.process.poll() is not None:
                return False
            time.sleep(0.01)
        return True

    def reach(self, steps):
        if not self.wait_until(lambda: int(self.said(0).get("steps", 0)) >= steps):
            raise RuntimeError(self.output())
