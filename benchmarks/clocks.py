"""How good the clock alignment is: on synthetic jobs, then (as root) on real ones."""

import argparse
import tempfile

import numpy as np

import tracecorr
from testkit.real import hosts
from testkit.simulated.clocks import SCENARIOS, errors_and_bounds


def simulated(first_seed, seeds):
    print("| synthetic job | clocks | bound holds | median error | median bound | ratio |")
    print("|---" * 6 + "|")
    for name, scenario in SCENARIOS.items():
        count = max(1, seeds // 20) if "1,024" in name else seeds
        found = [errors_and_bounds(first_seed + seed, **scenario) for seed in range(count)]
        errors, bounds = np.hstack(found) / 1000
        error, bound = np.median(errors), np.median(bounds)
        print(
            f"| {name} | {len(errors):,} | {(errors <= bounds).mean():.1%} | {error:.1f} us | "
            f"{bound:.0f} us | {bound / error:.1f}x |",
            flush=True,
        )


def real():
    print(
        "\n| real job | method | worst error | its bound | straggler named |\n" + "|---" * 5 + "|"
    )
    for count in (2, 4):
        for firewall in (False, True):
            with hosts.Hosts(count, firewall) as cluster, tempfile.TemporaryDirectory() as folder:
                _, truth = cluster.train(
                    [folder] * count, 4 // count, "--steps", 100, "--slow", "3:backward:10"
                )
                run = tracecorr.load(folder)
            report = tracecorr.analyze(run)
            errors = hosts.clock_errors(run, report, truth)
            clock = report.ranks[int(np.argmax(errors))].clock
            right = [finding.ranks for finding in report.findings] == [[3]]
            print(
                f"| {count} hosts{', probes blocked' * firewall} | {clock.method} | "
                f"{max(errors) * 1e6:.1f} us | {clock.uncertainty_s * 1e6:.0f} us | "
                f"{'yes' if right else 'no'} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--synthetic-only", action="store_true")
    options = parser.parse_args()
    simulated(options.first_seed, options.seeds)
    if not options.synthetic_only:
        print(hosts.unavailable()) if hosts.unavailable() else real()
