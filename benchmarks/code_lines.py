"""Plants a delay in a function of real gloo jobs, and checks the code that tracecorr names.

Each job times its own delay. That truth stays outside the recording.
"""

import argparse
import json
import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tracecorr
from testkit.paths import PROGRAMS
from testkit.real.jobs import Jobs

RANKS, TOLERANCE, TRUTH = 3, 0.2, "truth.json"
# Each kind's function, and the workers that its loader may have.
KINDS = {
    "a callback": ("log_histograms", (0,)),
    "a forward hook": ("check_activations", (0,)),
    "a gradient hook": ("check_gradient", (0,)),
    "a collate function": ("collate", (0, 2)),
    "a worker's decoding": ("decode", (1, 2)),
    "a sleep in the loop": ("train_step", (0,)),
    "a C call that holds the GIL": ("compress", (0,)),
    "healthy": (None, (0, 2)),
    "a slow device": (None, (0,)),
}


def plan(seed, repeats):
    """Every third delay begins half way, on all ranks. The others are on one rank throughout."""
    chance = random.Random(seed)
    for repeat in range(repeats):
        for kind, (function, choices) in KINDS.items():
            device_ms, workers = chance.uniform(40, 80), chance.choice(choices)
            options = {"device-ms": device_ms, "workers": workers, "rank": chance.randrange(RANKS)}
            if kind == "a slow device":
                options["slow-device"] = chance.uniform(1.3, 2)
            if function:
                # Each worker hides as much as a step, which a busy machine makes longer.
                delay_ms = chance.uniform(20, 50) * max(workers, 1) + workers * (device_ms + 80)
                options |= {"function": function, "delay-ms": delay_ms}
                if repeat % 3 == 2:
                    options["first"] = 100
                    del options["rank"]
            yield {"kind": kind, "options": options}


def record(folder, trials, at_once):
    def in_turn(first):
        with Jobs(recorded=True, programs=PROGRAMS / "slow_code") as jobs:
            for at, trial in list(enumerate(trials))[first::at_once]:
                arguments = [f"--{name}={value}" for name, value in trial["options"].items()]
                result = jobs.run(RANKS, arguments, run := folder / f"run{at:03}")
                (run / TRUTH).write_text(json.dumps(trial | result))

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(in_turn, range(at_once)))


def score(folder, verbose):
    """For each kind and run: the function named first, and the error of its time."""
    scores = {kind: [] for kind in KINDS}
    for file in sorted(folder.glob(f"*/{TRUTH}")):
        truth = json.loads(file.read_text())
        found = tracecorr.analyze(tracecorr.load(*file.parent.glob("*.tclog"))).findings
        # On a busy machine, slow transfers may cost more than the delay does.
        found = [each for each in found if each.code] or found
        code = next((each for finding in found for each in finding.code), None)
        error = code.step_s / truth["delay_s"] - 1 if code and truth["delay_s"] else None
        scores[truth["kind"]].append((code and code.function, error))
        if verbose:
            said = found[0].summary if found else "no finding"
            print(f"{file.parent.name}, {truth['kind']}, {truth['delay_s'] * 1e3:.1f} ms: {said}")
    print("| Delay | Runs | Right | Names none | Names another | Within 20% | Median error |")
    print("|---|---|---|---|---|---|---|")
    for kind, own in scores.items():
        function = KINDS[kind][0]
        errors = [abs(error) for named, error in own if named and named == function]
        right, silent = (sum(named == each for named, _ in own) for each in (function, None))
        wrong = sum(named not in (function, None) for named, _ in own)
        close = sum(error <= TOLERANCE for error in errors)
        timed = f"{close} | {statistics.median(errors):.1%}" if errors else " | "
        print(f"| {kind} | {len(own)} | {right} | {silent} | {wrong} | {timed} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=7, help="of each kind")
    parser.add_argument("--at-once", type=int, default=7, help="jobs that run side by side")
    parser.add_argument("--verbose", action="store_true", help="print each verdict")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--keep", type=Path, metavar="DIR", help="keep the recordings here")
    where.add_argument("--score", type=Path, metavar="DIR", help="only analyse kept recordings")
    options = parser.parse_args()
    if options.keep and any(options.keep.glob("*")):
        parser.error(f"{options.keep} is not empty")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.score or options.keep or Path(scratch)
        if not options.score:
            record(folder, list(plan(options.seed, options.repeats)), options.at_once)
        score(folder, options.verbose)


if __name__ == "__main__":
    main()
