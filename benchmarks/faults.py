"""Plants faults in real 4-rank jobs, and checks the rank, cause and speed-up that tracecorr gives.

Each faulty job also runs without its fault. That twin gives the true speed-up, and is a healthy
control. The truth stays outside the recordings, which are all that the analysis sees.

The layouts named gpu:NAME run on the stand-in GPU, in simulated time, and are reported apart.
"""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

from benchmarks import gpu_faults
from testkit.real import fault_plan, fault_recording, fault_scoring
from testkit.real.jobs import Jobs

TRUTH = "truth.json"


def record(folder, blocks, gpu_jobs):
    truths, folders = [], (folder / f"run{number:03}" for number in itertools.count())
    reasons = {bed: fault_recording.unavailable(bed) for bed in {block.bed for block in blocks}}
    for bed, reason in reasons.items():
        if reason:
            print(f"Skipping the jobs on the {bed!r} bed: it {reason}.\n")
    blocks = [block for block in blocks if not reasons[block.bed]]
    if gpu_jobs and (reason := gpu_faults.unavailable()):
        print(f"Skipping the jobs on the stand-in GPU: it {reason}.\n")
        gpu_jobs = []
    total = sum(1 + len(block.runs) for block in blocks) + len(gpu_jobs)
    for truth in itertools.chain(_over_gloo(blocks, folders), gpu_faults.record(gpu_jobs, folders)):
        truths.append(truth)
        # Whole at every moment, so that a set can be scored while it grows.
        partial = folder / f".{TRUTH}"
        partial.write_text("[\n" + ",\n".join(map(json.dumps, truths)) + "\n]\n")
        partial.replace(folder / TRUTH)
        print(f"recorded {len(truths)} of {total}", end="\r", file=sys.stderr)


def _over_gloo(blocks, folders):
    if blocks:
        with Jobs(recorded=True) as jobs, tempfile.TemporaryDirectory() as scratch:
            for block in blocks:
                yield from fault_recording.record(jobs, block, folders, scratch)


def score(folder, options):
    scores, harmless = [], []
    for truth in json.loads((folder / TRUTH).read_text()):
        causes = [fault["cause"] for fault in truth["faults"]] or ["healthy"]
        if truth["layout"] not in options.layout or not {*causes} & {*options.cause}:
            continue
        if fault_scoring.is_faulty(truth) or fault_scoring.is_control(truth):
            scores.append(fault_scoring.score(folder, truth))
            if options.verbose:
                print(fault_scoring.describe(scores[-1]), flush=True)
        elif truth["faults"]:
            harmless.append(f"{truth['run']} ({truth['layout']}, {' + '.join(causes)})")
    simulated = [each for each in scores if each.truth["bed"] == gpu_faults.BED]
    for title, own in (
        ("Real jobs over gloo", [each for each in scores if each not in simulated]),
        ("Simulated: on the stand-in GPU, and not on hardware", simulated),
    ):
        if own:
            print(f"\n{title}\n\n{fault_scoring.tables(own)}")
    if harmless:
        least = f"{fault_scoring.LEAST_SIZE:.0%}"
        print(f"\nNot scored, as they cost under {least} of a step: {', '.join(harmless)}.")


def main():
    layouts, causes = [*fault_plan.LAYOUTS, *gpu_faults.LAYOUTS], [*fault_plan.CAUSES, "healthy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--layout", nargs="+", choices=[*layouts, "gloo", "gpu"], default=layouts)
    parser.add_argument("--cause", nargs="+", choices=causes, default=causes)
    parser.add_argument("--verbose", action="store_true", help="print a line for each run")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--keep", type=Path, metavar="DIR", help="keep the recordings here")
    where.add_argument("--score", type=Path, metavar="DIR", help="only analyse kept recordings")
    options = parser.parse_args()
    for name, family in (("gloo", fault_plan.LAYOUTS), ("gpu", gpu_faults.LAYOUTS)):
        options.layout = [*options.layout, *(family if name in options.layout else ())]
    if options.score:
        if not (options.score / TRUTH).exists():
            parser.error(f"{options.score} holds no {TRUTH}")
        score(options.score, options)
        return
    if options.keep and any(options.keep.glob("*")):
        parser.error(f"{options.keep} is not empty")
    blocks = list(fault_plan.select(fault_plan.plan(options.seed), options.layout, options.cause))
    options.cause = [*options.cause, "healthy"]
    gpu_jobs = gpu_faults.plan(options.seed, options.layout, options.cause)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        record(folder, blocks, gpu_jobs)
        if not (folder / TRUTH).exists():
            parser.error("no job is left to run")
        score(folder, options)


if __name__ == "__main__":
    main()
