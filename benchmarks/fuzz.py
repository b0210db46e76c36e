"""Feeds damaged copies of traces to the reader. Only a report or an InputError may come back.

python -m benchmarks.fuzz --seconds 300 [TRACE...]
"""

import argparse
import faulthandler
import gzip
import json
import os
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import tracecorr
from testkit.simulated.programs import ddp, pipeline
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr.readers.io.cache import READER_FAULT

VALUES = [b"null", b"0", b"-1", b"1e308", b"9" * 25, b'""', b"[]", b"{}", b"true", b'"7"', b"0.5"]
VALUES += [
    b"4611686018427387",
    b"-4611686018427387",
    b'"ProfilerStep#0"',
    b'"gloo:send"',
    b'"kernel"',
]
VALUE = re.compile(rb'(?<=":) ?("[^"]*"|[-\d.]+)')
HANG_S = 20


def damaged(text, choose):
    for _ in range(choose.choice([1, 1, 3, 30])):
        at, kind = choose.randrange(len(text) + 1), choose.randrange(5)
        if kind < 2 and (found := VALUE.search(text, at // choose.choice([1, 1, 100]))):
            text = text[: found.start()] + choose.choice(VALUES) + text[found.end() :]
        elif kind == 2:
            text = text[:at] + bytes([choose.choice(b'"\\{}[],:\n\0\xff')]) + text[at:]
        elif kind == 3:
            text = text[:at] + text[at + choose.choice([1, 50, 2000]) :]
        else:
            text = text[:at] + text[max(0, at - choose.choice([50, 2000])) :]
    text = gzip.compress(text, 1) if choose.random() < 0.3 else text
    return text[: choose.randrange(len(text) + 1)] if choose.random() < 0.15 else text


def outcome(folder):
    try:
        text = json.dumps(tracecorr.analyze(tracecorr.load(folder)).to_dict(), allow_nan=False)
    except tracecorr.InputError as error:
        text = str(error)
    if READER_FAULT in text:
        raise RuntimeError(text[text.index(READER_FAULT) :][:300])
    return "report" if text.startswith("{") else "refused"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="gzipped; besides synthetic ones")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    jobs = [[gzip.decompress(path.read_bytes())] for path in options.traces]
    for program, metadata in ((ddp(3), None), (ddp(3), "seq"), (pipeline(3), "group")):
        job = Simulation(3, 6, program, noise=0.05)
        infos = [{"distributedInfo": {"rank": rank, "world_size": 3}} for rank in range(3)]
        jobs.append(
            [
                traces.text_of(traces.events_of(job, r, metadata=metadata), **infos[r])
                for r in range(3)
            ]
        )

    warnings.simplefilter("error", RuntimeWarning)
    outcomes, seed, end = Counter(), options.seed, time.monotonic() + options.seconds
    while time.monotonic() < end:
        choose, seed = random.Random(seed), seed + 1
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRACECORR_CACHE_DIR"] = f"{folder}/.cache"
            for rank, text in enumerate(choose.choice(jobs)):
                Path(folder, f"rank{rank}.json").write_bytes(
                    text if rank == 1 else damaged(text, choose)
                )
            try:
                outcomes[outcome(folder)] += 1
            except Exception:  # noqa: BLE001 - these are what we are looking for
                outcomes["crash"] += 1
                print(f"--seed {seed - 1}", traceback.format_exc(), sep="\n")
    print(dict(outcomes))
    sys.exit(outcomes["crash"] > 0)


if __name__ == "__main__":
    main()
