"""How soon a fault that begins in mid-run is told of, and how often a healthy job is.

The jobs are synthetic, and their logs grow in simulated time. The monitor looks once a second, and
the real time that a look takes is added to the delay.

With --period they are sampled after their first minute, and those with a fault have steps of 50 ms.
It begins from 20 s before that minute's end to 40 s after, and lasts for 30 s or more.
"""

import argparse
import itertools
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from testkit.simulated.growing import Growing
from testkit.simulated.lockstep import Sampling
from testkit.simulated.spells import SPELLS, job_with_spell
from testkit.simulated.sweep import Case
from testkit.writers.run_folder import run_folder

DEADLINE_S, DEADLINE_STEPS = 15, 10
# Of the steps that have the fault.
LEAST_COST = 0.1
# A sampled job's steps are this much shorter, so that a minute has so many.
SCALE, FIRST_MINUTE = 0.1, 1200


def sampling(period, draw, since=FIRST_MINUTE):
    """Timing adds 2% to 40%."""
    return Sampling(period, since, 0.02 * 20 ** draw.random()) if period > 1 else None


def followed(job, period_s):
    """What was told, and the CPU time of each look."""
    with tempfile.TemporaryDirectory() as name:
        run_folder(job, Path(name))
        growing, costs = Growing(Path(name), Path(name, "growing")), []
        while growing.now < growing.end:
            began = time.process_time()
            growing.advance(period_s)
            costs.append((growing.now, time.process_time() - began))
        return growing.told, dict(costs)


def faulty(period, planned):
    seed, fault = planned
    draw = random.Random(seed)
    case = Case.drawn(seed, draw.choice([4, 8, 16]), 190)
    first, size = draw.randrange(60, 90), 0.12 * 5 ** draw.random()
    slow = range(first, first + 60)
    while True:  # a pipeline's bubbles may hide much of it
        job = job_with_spell(case, fault, size, slow)
        start, began, ended = (job.step_start(at) for at in (0, slow.start, slow.stop))
        if (began - start) / first <= (1 - LEAST_COST) * (ended - began) / len(slow):
            break
        size *= 1.2
    if period > 1:
        first = FIRST_MINUTE + draw.randrange(-400, 800)
        slow = range(first, first + max(600, 12 * period))
        steps = slow.stop + max(400, 10 * period)
        case = replace(case, ranks=min(case.ranks, 8), steps=steps, sampling=sampling(period, draw))
        job = job_with_spell(case, fault, size, slow, SCALE)
    began, ended = job.step_start(slow.start), job.step_start(slow.stop)
    step_s = (ended - began) / len(slow) / 1e9
    told, costs = followed(job, 1)
    events = [each.alert.event for each in told]
    delay_s = (told[0].time_ns - began) / 1e9 + costs[told[0].time_ns] if told else np.inf
    found = told and (told[0].alert.finding.kind, told[0].alert.finding.ranks)
    kind, of_one = SPELLS[fault][1:]
    result = {
        "one alert, in time": events.count("opened") == 1
        and 0 < delay_s <= max(DEADLINE_S, DEADLINE_STEPS * step_s),
        "right kind and rank": found == (kind, [case.rank] if of_one else []),
        "closed afterwards": events == ["opened", "closed"] and told[1].time_ns > ended,
    }
    if not all(result.values()):
        said = [(round((each.time_ns - began) / 1e9), each.alert.text[-150:]) for each in told]
        print(f"{case} {fault} {size:.2f} in {slow}: {said}", flush=True)
    return fault, result, delay_s


def healthy(period, planned):
    seed, hours = planned
    sampled = sampling(period, random.Random(seed), round(FIRST_MINUTE * SCALE))
    case = Case.drawn(seed, 4, int(hours * 3600 / 0.5), sampling=sampled)
    told, costs = followed(case.job, 2.5)
    tenth = len(costs) // 10
    first, last = (sum(list(costs.values())[part]) for part in (slice(tenth), slice(-tenth, None)))
    for each in told:
        print(case, each.alert.text, flush=True)
    opened = sum(each.alert.event == "opened" for each in told)
    return case.job.seconds / 3600, opened, sum(costs.values()) / case.job.seconds, last / first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--healthy", type=int, default=14, help="how many jobs")
    parser.add_argument("--hours", type=float, default=12, help="of each healthy job")
    parser.add_argument("--period", type=int, default=1, help="time one step in so many")
    options = parser.parse_args()
    draw = random.Random(options.seed)
    plan = [
        (draw.getrandbits(32), f) for f in itertools.islice(itertools.cycle(SPELLS), options.faults)
    ]
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(partial(faulty, options.period), plan))
        calm = list(
            pool.map(
                partial(healthy, options.period),
                [(draw.getrandbits(32), options.hours) for _ in range(options.healthy)],
            )
        )
    if results:
        names = list(results[0][1])
        print(f"\n| synthetic fault | runs | {' | '.join(names)} | median delay |\n{'|---' * 6}|")
        for fault in [*SPELLS, "all"]:
            own = [each for each in results if fault in (each[0], "all")]
            counts = " | ".join(str(sum(each[1][name] for each in own)) for name in names)
            delay_s = statistics.median(each[2] for each in own)
            print(f"| {fault} | {len(own)} | {counts} | {delay_s:.1f} s |")
    if calm:
        hours, alerts, shares, ratios = zip(*calm, strict=True)
        print(f"\n{sum(hours):.0f} healthy hours raise {sum(alerts)} alerts.")
        print(f"Following takes {statistics.median(shares):.1%} of a core.")
        print(f"Its last tenth costs {min(ratios):.2f} to {max(ratios):.2f} times its first.")


if __name__ == "__main__":
    main()
