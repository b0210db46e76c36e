"""What recording costs: the same job with and without the collector, in alternating pairs."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile

import tracecorr
from testkit.commands import TRACECORR, environment
from testkit.paths import PROGRAMS
from testkit.real import gpus
from testkit.real.jobs import Jobs

# Most are sized to a step of about 50 ms.
CASES = {
    # Alone, a rank still issues DDP's all-reduce, and no peer adds scheduling noise.
    "DDP, 1 rank": (1, ["--device-ms", 44]),
    "DDP, 1 rank, long steps": (1, ["--device-ms", 194]),
    "DDP, 2 ranks": (2, ["--device-ms", 43]),
    "DDP, 4 ranks": (4, ["--device-ms", 40]),
    "FSDP2, 2 ranks": (2, ["--layout", "fsdp", "--device-ms", 22]),
}
# Host-bound jobs of one rank: how they call their collectives, where, how many a step, and
# `--max-overhead`.
HOST_BOUND = {
    f"host-bound, {place}, {call}{remark}": (call, device, count, limit)
    for place, device in (("gloo", "cpu"), ("stand-in GPU", "cuda"))
    for call, count, limit, remark in (
        ("blocking", 100, 1, ""),
        ("functional", 100, 1, ""),
        ("blocking", 400, 1, ", long steps"),
        ("blocking", 100, 100, ", every step timed"),
    )
}
# Short jobs, so that the two of a pair meet the machine in the same state.
STEPS = 20
# A process's memory layout biases all jobs forked from it, so the parents are renewed.
PAIRS_A_PARENT = 8
# glibc otherwise tunes these by the history of allocations, which moves a step by several percent.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def pair(plain, recorded, ranks, arguments, plain_first):
    step = {}
    with tempfile.TemporaryDirectory() as folder:
        for jobs in (plain, recorded) if plain_first else (recorded, plain):
            result = jobs.run(ranks, [*arguments, "--steps", STEPS], folder)
            step[jobs] = statistics.mean(result["step_s"][4:])
        report = tracecorr.analyze(tracecorr.load(folder))
    return step[plain], step[recorded] / step[plain] - 1, report.job.collector_overhead


def host_bound_pairs(call, device, a_step, max_overhead, count):
    """The two jobs of a pair take turns, in blocks of steps."""
    with tempfile.TemporaryDirectory() as folder:
        python = gpus.python(gpus.NEWEST) if device == "cuda" else [sys.executable]
        job = [*python, PROGRAMS / "host_bound.py", call, device, a_step]
        wrapper = [*TRACECORR, "run", "-o", folder, "--no-report", "--max-overhead", max_overhead]
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
            "env": environment(),
        }
        with (
            subprocess.Popen(list(map(str, job)), **options) as plain,
            subprocess.Popen(list(map(str, [*wrapper, "--", *job])), **options) as recorded,
        ):
            blocks = [
                {each: block(each) for each in ((plain, recorded), (recorded, plain))[n % 2]}
                for n in range(count + 1)
            ][1:]
        steps = tracecorr.load(folder).steps.to_pylist()[-count * blocks[0][plain]["steps"] :]
    print(f"{call}: {sum(not step['untimed'] for step in steps)} of {len(steps)} steps timed")
    reported = sum(step["collector_ns"] for step in steps) / 1e9
    reported /= sum(each[recorded]["s"] for each in blocks)
    return [
        (
            each[plain]["s"] / each[plain]["steps"],
            each[recorded]["s"] / each[plain]["s"] - 1,
            reported,
        )
        for each in blocks
    ]


def block(job):
    job.stdin.write(b"\n")
    job.stdin.flush()
    return json.loads(job.stdout.readline())


def row(pairs):
    # Means: the scheduler gives step times two modes, between which a median jumps.
    steps, ratios, reported = zip(*pairs, strict=True)
    margin = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
    return (
        f"{statistics.mean(steps) * 1e3:.0f} ms | {statistics.mean(ratios):+.1%} ± {margin:.1%} | "
        f"{statistics.median(reported):.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    options = parser.parse_args()
    os.environ.update(MALLOC)
    results = {name: [] for name in CASES if re.search(options.only, name)}
    for _ in range(0, options.pairs if results else 0, PAIRS_A_PARENT):
        with Jobs(False) as plain, Jobs(True) as recorded:
            for name, pairs in results.items():
                pairs += [pair(plain, recorded, *CASES[name], n % 2) for n in range(PAIRS_A_PARENT)]
    for name in filter(re.compile(options.only).search, HOST_BOUND):
        parents = range(0, options.pairs, PAIRS_A_PARENT)
        results[name] = [
            p for _ in parents for p in host_bound_pairs(*HOST_BOUND[name], PAIRS_A_PARENT)
        ]
    print("| job | step | measured (95% interval) | self-reported |\n|---|---|---|---|")
    for name, pairs in results.items():
        print(f"| {name} | {row(pairs)} |")


if __name__ == "__main__":
    main()
