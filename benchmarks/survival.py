"""Fills the disk and kills the agent while a real torchrun job trains, and compares its weights.

The disk is a small tmpfs in a mount namespace of our own, so this needs root or user namespaces.
"""

import contextlib
import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tracecorr
from benchmarks.witnessed import RANKS, Witnessed

# Enough to outgrow the part of each log that is reserved when the disk fills.
STEPS, STRIKE_AT, PERIOD_S = 700, 50, 0.01
INSIDE = "--inside"


def fill(disk):
    with open(disk / "filler", "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def kill_agent(job):
    job.wait_until(job.agent)
    job.agent().kill()


@contextlib.contextmanager
def small_disk(path):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def weights(job):
    return job.process.wait(), [job.said(rank).get("weights") for rank in range(RANKS)]


def case(folder, expected, full, killed):
    """The table's cells, and whether all is well."""
    with (
        small_disk(folder.with_suffix(".disk")) as disk,
        Witnessed(folder, STEPS, PERIOD_S, disk / "run") as job,
    ):
        job.reach(STRIKE_AT)
        if full:
            fill(disk)
        if killed:
            kill_agent(job)
        same = weights(job) == expected
        report = tracecorr.analyze(tracecorr.load(disk / "run"))
    codes = {warning.code for warning in report.warnings}
    due = {code for code, on in (("log_cut_short", full), ("counters_off", killed)) if on}
    accused = any(finding.kind in ("hang", "crash") for finding in report.findings)
    cells = (
        "the same" if same else "DIFFERENT",
        report.job.status,
        f"{report.job.steps} of {STEPS}",
        ", ".join(f"`{code}`" for code in sorted(codes - {"collector_overhead"})),
    )
    return cells, same and due <= codes and report.job.status == "completed" and not accused


def main():
    if INSIDE not in sys.argv:
        user = ["--map-root-user"] if os.geteuid() else []
        os.execvp(
            "unshare", ["unshare", "--mount", *user, sys.executable, "-m", __spec__.name, INSIDE]
        )
    cases = {
        "the disk fills": (True, False),
        "the agent is killed": (False, True),
        "both": (True, True),
    }
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        with Witnessed(Path(scratch, "twin"), STEPS, PERIOD_S) as twin:
            expected = weights(twin)
            if expected[0]:
                raise RuntimeError(twin.output())
        print(
            f"| in step {STRIKE_AT} | weights, exit status | status | steps recorded | warnings |"
        )
        print("|---|---|---|---|---|")
        for at, (name, faults) in enumerate(cases.items()):
            cells, well = case(Path(scratch, str(at)), expected, *faults)
            print("|", " | ".join((name, *cells)), "|", flush=True)
            passed &= well
    sys.exit(0 if passed else "A job was harmed, or its run does not say what happened.")


if __name__ == "__main__":
    main()
