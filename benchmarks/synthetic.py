"""Writes a seeded synthetic job of any size: tensor x pipeline x data parallel.

python -m benchmarks.synthetic OUT --layout 8x2x64 --steps 1000 --as run --slow 611:forward:12
"""

import argparse
from pathlib import Path

from testkit.simulated.large import Fault, Job
from testkit.writers.large import WRITERS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--layout", default="2x2x2", metavar="TENSORxPIPELINExDATA")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--as", dest="form", choices=WRITERS, default="run")
    parser.add_argument(
        "--slow", type=Fault.parse, action="append", metavar="RANK:PHASE:MS[:FIRST:STOP]"
    )
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    job = Job(*map(int, given.layout.split("x")), given.steps, given.slow or (), given.seed)
    given.out.mkdir(parents=True)
    WRITERS[given.form](job, given.out)


if __name__ == "__main__":
    main()
