"""Where three ways of sampling stacks put a job's time, with no right to trace processes."""

import collections
import ctypes
import json
import random
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import tracecorr
from testkit.commands import TRACECORR, execute
from testkit.paths import PROGRAMS

SECONDS, PART_S, HZ = 8, 0.002, 90
CONFINED = sys.executable, PROGRAMS / "without_ptrace.py"
JOB = sys.executable, "-m", "benchmarks.samplers", "job"


def python():
    until = time.perf_counter() + PART_S
    while time.perf_counter() < until:
        pass


def sleep():
    time.sleep(PART_S)


def c_call_with_the_gil(usleep=ctypes.PyDLL(None).usleep):  # noqa: B008
    usleep(int(PART_S * 1e6))


PARTS = {each.__name__: each for each in (python, sleep, c_call_with_the_gil)}


def job(with_thread):
    spent, seen, main = collections.Counter(), collections.Counter(), threading.get_ident()

    def sample():
        while True:
            time.sleep(random.uniform(0.7, 1.3) / HZ)
            seen[sys._current_frames()[main].f_code.co_name] += 1

    if with_thread:
        threading.Thread(target=sample, daemon=True).start()
    while spent.total() < SECONDS:
        tracecorr.step()
        for name, part in PARTS.items():
            began = time.perf_counter()
            part()
            spent[name] += time.perf_counter() - began
    print(json.dumps([spent, dict(seen)]))


def row(name, counts):
    total = sum(counts.get(each, 0) for each in PARTS)
    cells = (f"{counts.get(each, 0) / total:.0%}" if total else "no samples" for each in PARTS)
    print(f"| {name} | {' | '.join(cells)} |")


def main():
    print(f"| sampler | {' | '.join(PARTS)} |\n{'|---' * 4}|")
    with tempfile.TemporaryDirectory() as folder:
        wrapper = *TRACECORR, "run", "-o", folder, "--no-report", "--stack-hz", HZ / 3, "--"
        row("the job's own timer", json.loads(execute(*CONFINED, *wrapper, *JOB).stdout)[0])
        run = tracecorr.load(folder)
        samples, frames = map(run.to_pandas, ("stack_samples", "stack_frames"))
        row("tracecorr", samples.merge(frames, on="stack")["function"].value_counts())
        row("a thread in the job", json.loads(execute(*CONFINED, *JOB, "thread").stdout)[1])
        for mode in ([], ["--nonblocking"]) if shutil.which("py-spy") else ():
            file, seen = Path(folder, f"folded-{len(mode)}"), collections.Counter()
            spy = "py-spy", "record", *mode, "--idle", "-f", "raw", "-r", HZ, "-o", file, "--"
            execute(*CONFINED, *spy, *JOB)
            for line in file.read_text().splitlines() if file.exists() else ():
                seen[line.rpartition(";")[2].split()[0]] += int(line.split()[-1])
            row(" ".join(["py-spy", *mode]), seen)


if __name__ == "__main__":
    job("thread" in sys.argv) if "job" in sys.argv else main()
