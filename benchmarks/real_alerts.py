"""Times the alerts of real gloo jobs under `tracecorr run`, once their steps are sampled."""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

import tracecorr
from testkit.answers import codes
from testkit.commands import record, side_by_side, torchrun

JOB, RANKS, IN_TIME_S = Path(__file__).with_name("alert_job.py"), 2, 15
CAUSES = {"data": "data_loading", "forward": "compute"}


def plan(seed, runs):
    chance = random.Random(seed)
    for at in range(runs):
        ranks = range(RANKS) if at % 3 == 2 else [chance.randrange(RANKS)]
        place = chance.choice([*CAUSES])
        yield place, tuple(ranks), round(chance.uniform(12, 40)), round(chance.uniform(70, 85))


def trial(folder, place, ranks, delay_ms, before_s):
    fault = ["--place", place, "--ranks", *ranks, "--delay-ms", delay_ms]
    job = torchrun(RANKS, JOB, *fault, "--seconds", before_s, 25, 25)
    told = folder.with_suffix(".alerts")
    told.touch()
    tell = f"(date +%s.%N; cat) >> {told}"
    truth = json.loads(record(folder, *job, flags=["--on-finding", tell], report=False).stdout)
    folder.with_suffix(".truth").write_text(json.dumps(truth))
    lines = told.read_text().splitlines()
    alerts = [(float(at), json.loads(a)) for at, a in zip(lines[::2], lines[1::2], strict=True)]
    opened = [(at - truth["began"], a["finding"]) for at, a in alerts if a["event"] == "opened"]
    closed = [at - truth["ended"] for at, a in alerts if a["event"] == "closed"]
    named = [*ranks] if len(ranks) < RANKS else []
    result = {
        "sampled": "steps_sampled" in codes(tracecorr.load(folder)),
        "size": round(truth["step_s"][1] / truth["step_s"][0] - 1, 2),
        "opened_s": [round(at, 1) for at, _ in opened],
        "right": [(f["ranks"], f["cause"]) for _, f in opened] == [(named, CAUSES[place])],
        "closed_s": [round(at, 1) for at in closed],
    }
    print(folder.name, place, ranks, result, flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--at-once", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the runs and their alerts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        trials = [*plan(options.seed, options.runs)]
        results = side_by_side(
            lambda at: trial(folder / f"run{at:02}", *trials[at]),
            range(len(trials)),
            options.at_once,
        ).values()
    once = [each for each in results if len(each["opened_s"]) == len(each["closed_s"]) == 1]
    sizes = [each["size"] for each in results]
    print(f"{len(results)} runs, {sum(each['sampled'] for each in results)} of them sampled")
    print(f"faults of {min(sizes):.0%} to {max(sizes):.0%}")
    print("with the right ranks and cause:", sum(each["right"] for each in results))
    for event in ("opened_s", "closed_s"):
        delays = [each[event][0] for each in once]
        in_time = sum(0 < delay <= IN_TIME_S for delay in delays)
        median = statistics.median(delays)
        print(f"{event[:-2]} once, within {IN_TIME_S} s: {in_time}; median {median:.1f} s")


if __name__ == "__main__":
    main()
