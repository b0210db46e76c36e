"""Holds tracecorr's verdicts against the truth, over a seeded sweep of synthetic jobs.

The jobs have 4 to 1,024 ranks, five layouts and five kinds of noise. They are healthy, or have a
steady straggler that costs 2%, or one of thirteen faults that costs 10% to 40%. With
--kind passing, a fault of about that size comes and goes: in a rhythm, by chance, or in spells.

With --period they are sampled: after 120 steps only one in so many is timed, and timing adds 2% to
40% to a step. They then have 30 or 100 more timed steps, and at most 16 ranks.
"""

import argparse
import itertools
import os
import random
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tracecorr
from testkit.simulated.lockstep import Sampling
from testkit.simulated.sweep import FAULTS, PASSING, PATTERNS, Case
from testkit.writers.run_folder import run_folder
from tracecorr.monitor.windows import analysed
from tracecorr.readers.source import Source

# Large jobs take long, so there are fewer of them.
RANKS = {4: 8, 8: 8, 16: 8, 64: 6, 256: 2, 1024: 1}
ACCUSING = ("straggler", "comm_stall", "slowdown")
FIRST_MINUTE = 120
KINDS = ("healthy", "small", "large", "passing")


class Result(NamedTuple):
    kind: str
    case: Case
    right: bool
    healthy: bool
    loss: float
    gain_error: float | None
    ledger_error: float
    said: str


def plan(seed, jobs, kinds, most_ranks, period):
    draw, faults = random.Random(seed), itertools.cycle(FAULTS)
    passing = itertools.cycle(itertools.product(PATTERNS, PASSING))
    sizes = [ranks for ranks, count in RANKS.items() for _ in range(count) if ranks <= most_ranks]
    for kind in KINDS:
        for ranks in itertools.islice(itertools.cycle(sizes), jobs):
            steps = draw.choice([30, 100, 500] if ranks < 256 else [30, 100])
            fault, cost = {
                "healthy": (None, 0),
                "small": ("straggler", 0.02),
                "large": (next(faults), 0.105 * 4 ** draw.random()),
            }["large" if kind == "passing" else kind]
            pattern, fault = next(passing) if kind == "passing" else (None, fault)
            steps = 500 if kind in ("small", "passing") else steps
            case = Case.drawn(draw.getrandbits(32), ranks, steps, fault=fault, pattern=pattern)
            if period > 1:
                sampling = Sampling(period, FIRST_MINUTE, 0.02 * 20 ** draw.random())
                case = replace(
                    case, steps=FIRST_MINUTE + min(steps, 100) * period, sampling=sampling
                )
            if kind in kinds:
                yield kind, case, cost


def in_windows(job, steps):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACECORR_CACHE_DIR"] = f"{folder}/.cache"
        run_folder(job, Path(folder))
        return analysed(Source([Path(folder)], may_fork=False), steps).report


def judge(window, planned):
    kind, case, cost = planned
    if cost:  # a sampled job is long, and a short one gives the same size sooner
        short = replace(case, steps=100, sampling=None, pattern=None) if case.sampling else case
        case = replace(case, size=short.costing(cost).size)
    report = in_windows(case.job, window) if window else tracecorr.analyze(case.job.run())
    found = [(each.kind, each.cause, each.ranks) for each in report.findings]
    right, error = not any(each[0] in ACCUSING for each in found), None
    if case.fault:
        right = found[:1] == [case.answer]
    # Where work must be shared, not removed, the job without the fault is another job.
    if right and case.fault not in (None, "turns", "jitter"):
        error = report.findings[0].speedup_if_fixed * (1 - case.fault_cost) - 1
    ledger = report.ledger
    off = sum(each.seconds for each in ledger.entries) / ledger.wall_s - 1
    said = "; ".join(f"{k} {c} {r[:6]}" for k, c, r in found) or report.verdict.summary
    healthy = report.verdict.kind == "healthy"
    # A copy leaves the simulated times behind.
    return Result(kind, replace(case), right, healthy, case.loss, error, abs(off), said)


def table(results):
    groups = defaultdict(list)
    for each in results:
        name = {"healthy": "no fault", "small": "a straggler of 2%"}.get(each.kind, each.case.fault)
        groups[each.case.pattern or name].append(each)
    yield "| synthetic jobs | count | right | HEALTHY | gain error: median | 90th percentile |"
    yield "|---" * 6 + "|"
    for name, own in groups.items():
        errors = sorted(abs(each.gain_error) for each in own if each.gain_error is not None)
        gains = " | "
        if errors:
            gains = f"{statistics.median(errors):.1%} | {errors[-(len(errors) // 10) - 1]:.1%}"
        right, healthy = (sum(getattr(each, key) for each in own) for key in ("right", "healthy"))
        yield f"| {name} | {len(own)} | {right} | {healthy} | {gains} |"
    losing = [each for each in results if each.loss >= 0.1]
    yield f"\nOf {len(losing)} jobs that lose 10%, {sum(e.healthy for e in losing)} are HEALTHY."
    yield f"The ledger is off by at most {max(each.ledger_error for each in results):.2%}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=198, help="of each kind")
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS[:3])
    parser.add_argument("--most-ranks", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--window", type=int, help="analyse in windows of so many steps")
    parser.add_argument("--period", type=int, default=1, help="time one step in so many")
    options = parser.parse_args()
    most_ranks = options.most_ranks if options.period == 1 else min(options.most_ranks, 16)
    planned = plan(options.seed, options.jobs, options.kind, most_ranks, options.period)
    results = []
    with ProcessPoolExecutor(options.workers) as pool:
        for each in pool.map(partial(judge, options.window), planned):
            results.append(each)
            if not each.right or abs(each.gain_error or 0) > 0.05:
                print(f"{each.case}, loses {each.loss:.1%}: {each.said} {each.gain_error or ''}")
    print("", *table(results), sep="\n")


if __name__ == "__main__":
    main()
