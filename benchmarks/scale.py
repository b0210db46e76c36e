"""Large synthetic jobs through `tracecorr analyze`, as whole processes with the cache cold.

    python -m benchmarks.scale [--repeats 3] [--only TEXT]

Each size also runs at a tenth, to show how time and memory grow. It needs 13 GB of disk.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import measured_with_workers
from testkit.commands import TRACECORR

SLOW_MS = 12
# The command line, and then its own CPU time and its workers', the part that Dask can take.
CLI = """
import atexit, resource
from tracecorr.cli import main
both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
atexit.register(lambda: print(*(sum(resource.getrusage(who)[:2]) for who in both)))
main()
"""
# Layout, steps and form; and the same at a tenth.
CASES = [
    (("8x1x8", 300, "dense"),),
    (("8x1x8", 3000, "dense"),),
    (("8x2x64", 1000, "run"), ("8x2x6", 1000, "run"), ("8x2x64", 100, "run")),
    (("2x2x2", 100_000, "run"), ("2x2x2", 10_000, "run")),
    (("8x2x64", 1000, "timings"), ("8x2x6", 1000, "timings")),
    (("2x2x2", 100_000, "timings"), ("2x2x2", 10_000, "timings")),
    (("8x2x64", 1000, "sampled"),),
    (("8x2x64", 100, "traces"),),
    (("8x2x1024", 1000, "run"),),
]


def run(layout, steps, form, repeats, scratch):
    tensor, pipeline, data = map(int, layout.split("x"))
    ranks, folder = tensor * pipeline * data, scratch / "job"
    slow = ranks * 3 // 5
    made = [
        "--layout",
        layout,
        "--steps",
        steps,
        "--as",
        form,
        "--slow",
        f"{slow}:forward:{SLOW_MS}",
    ]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.synthetic", folder, *map(str, made)], check=True
    )
    env, runs = {**os.environ, "TRACECORR_CACHE_DIR": str(scratch / "cache")}, []
    for _ in range(repeats):
        runs.append(
            measured_with_workers([sys.executable, "-c", CLI, "analyze", folder, "--json"], env)
        )
        again = measured_with_workers([*TRACECORR, "analyze", folder], env)[0]
        shutil.rmtree(scratch / "cache", ignore_errors=True)
    size = sum(file.stat().st_size for file in folder.iterdir())
    shutil.rmtree(folder)
    seconds, peaks, outputs = zip(*runs, strict=True)
    printed, _, cpu = outputs[0].rpartition("\n")
    own, workers = map(float, cpu.split())
    report = json.loads(printed)
    named = [finding["ranks"] for finding in report["findings"]] == [[slow]]
    operations = sum(rank["collectives"] for rank in report["ranks"])
    print(
        f"| {ranks:,} x {steps:,} | {form} | {size / 1e6:,.0f} MB | {operations / 1e6:.2f} "
        f"| {statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}) "
        f"| {again:.1f} s | {own + workers:.1f} s | {workers:.1f} s "
        f"| {max(peaks) / 1e9:.2f} GB | {'yes' if named else 'NO'} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="cases whose layout, steps and form hold this")
    given = parser.parse_args()
    print("| size | form | input | M ops | time | again | CPU | workers' CPU | memory | named |")
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for sizes in (each for each in CASES if given.only in " ".join(map(str, each[0]))):
            for size in sizes:
                run(*size, given.repeats, Path(scratch))


if __name__ == "__main__":
    main()
