"""SIGKILLs a rank, the agent or the wrapper at random moments of real torchrun jobs.

After each kill the run must open, hold all that the job's own account says was completed, and blame
nobody who is innocent; and no process may be left.
"""

import argparse
import collections
import itertools
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tracecorr
from benchmarks.witness_job import CALL_BYTES
from benchmarks.witnessed import RANKS, Witnessed

# Without sleeps, so that kills land amid writes, and enough to outgrow a log's first window.
STEPS = 400
# Each stage begins when the rank has said this.
STAGES = {
    "launch": lambda said: True,
    "imports": lambda said: "pid" in said,
    "rendezvous": lambda said: "imported" in said,
    "set-up": lambda said: "joined" in said,
    "training": lambda said: "steps" in said,
    "shutdown": lambda said: said.get("steps") == str(STEPS),
}
LIVES = {"rank": list(STAGES)[1:], "agent": list(STAGES)[3:], "wrapper": list(STAGES)}
# torchrun gives its ranks 30 s to end before it kills them.
PATIENCE_S = 60


def find(job, victim, rank):
    if victim == "wrapper":
        return psutil.Process(job.process.pid) if job.process.poll() is None else None
    return job.rank(rank) if victim == "rank" else job.agent()


def lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def rehearse(folder):
    """The weights of an undisturbed job, and how long each victim spends in each stage."""
    with Witnessed(folder, STEPS, 0, folder / "run") as job:
        starts, ends = [], {}
        for stage, begun in STAGES.items():
            if not job.wait_until(lambda begun=begun: begun(job.said(0))):
                raise RuntimeError(job.output())
            starts.append(time.monotonic())
            if stage == "training":
                victims = {victim: find(job, victim, 0) for victim in LIVES}
        while len(ends) < len(victims):
            for victim, process in victims.items():
                if victim not in ends and not lives(process):
                    ends[victim] = time.monotonic()
            time.sleep(0.002)
    lengths = {
        (victim, stage): end - start
        for victim in LIVES
        for stage, (start, end) in zip(
            STAGES, itertools.pairwise([*starts, ends[victim]]), strict=True
        )
    }
    return job.said(0)["weights"], lengths


def strike(job, victim, rank, stage, delay_s):
    """False if the victim had already ended."""
    job.wait_until(lambda: STAGES[LIVES[victim][0]](job.said(rank)))
    job.wait_until(lambda: find(job, victim, rank) or STAGES["shutdown"](job.said(rank)))
    process = find(job, victim, rank)
    job.wait_until(lambda: STAGES[stage](job.said(rank)))
    time.sleep(delay_s)
    if process is None or not lives(process):
        return False
    try:
        process.kill()
    except psutil.NoSuchProcess:
        return False
    return True


def lingering(job):
    deadline = time.monotonic() + PATIENCE_S
    while job.processes() and time.monotonic() < deadline:
        time.sleep(0.1)
    return [f"{process.cmdline()} lingers" for process in job.processes()]


def losses(job, run):
    steps, calls = run.to_pandas("steps"), run.to_pandas("communications")
    calls = calls[(calls["bytes"] == CALL_BYTES) & calls["await_end_ns"].notna()]
    for rank in range(RANKS):
        said = job.said(rank)
        if "joined" in said and rank not in run.ranks["rank"].to_pylist():
            yield f"rank {rank} is missing"
        for what, table in ("steps", steps), ("calls", calls):
            recorded, done = (table["rank"] == rank).sum(), int(said.get(what, 0))
            # A kill can fall between a record and the job's own line.
            if recorded not in (done, done + 1):
                yield f"rank {rank} completed {done} {what}, and {recorded} are recorded"


def examine(job, folder, victim, stage, rank, weights):
    """The run's status, and what is wrong."""
    problems = lingering(job)
    if victim == "agent" and (job.process.poll() or job.said(0).get("weights") != weights):
        problems.append("the job did not end as it would have")
    if not any("joined" in job.said(each) for each in range(RANKS)) and not any(
        log.stat().st_size for log in folder.glob("rank*")
    ):
        return "nothing recorded yet", problems
    try:
        run = tracecorr.load(folder)
        report = tracecorr.analyze(run)
    except Exception as error:  # noqa: BLE001 - any is what this looks for
        return "does not open", [*problems, repr(error)]
    problems += losses(job, run)
    codes = {warning.code for warning in run.warnings}
    if victim == "agent" and stage != "shutdown" and "counters_off" not in codes:
        problems.append("the run does not say that the agent was lost")
    guilty = {rank} if victim == "rank" else set()
    for finding in report.findings:
        if finding.kind == "hang" or (finding.kind == "crash" and set(finding.ranks) - guilty):
            problems.append(f"it says: {finding.summary}")
    named = any(finding.kind == "crash" and finding.ranks for finding in report.findings)
    return run.status + ", the rank named" * named, problems


def trial(folder, victim, stage, generator, weights, length_s):
    rank = generator.randrange(RANKS)
    while True:
        with Witnessed(folder, STEPS, 0, folder / "run") as job:
            delay_s = generator.uniform(0, length_s)
            if strike(job, victim, rank, stage, delay_s):
                return examine(job, folder / "run", victim, stage, rank, weights)
        shutil.rmtree(folder)
        length_s = delay_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", help="a victim or a stage")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in")
    options = parser.parse_args()
    generator = random.Random(options.seed)
    cases = [(victim, stage) for victim, stages in LIVES.items() for stage in stages]
    cases = [case for case in cases if options.only in (None, *case)]
    if not cases:
        parser.error(f"no victim or stage is called {options.only}")
    generator.shuffle(cases)
    outcomes, failed = collections.defaultdict(collections.Counter), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        weights, lengths = rehearse(folder / "rehearsal")
        for at, case in zip(range(options.kills), itertools.cycle(cases)):
            own = random.Random(generator.random())
            status, problems = trial(folder / str(at), *case, own, weights, lengths[case])
            print(at, *case, status, *problems, sep="; ", file=sys.stderr, flush=True)
            outcomes[case[0]]["FAILED" if problems else status] += 1
            failed += bool(problems)
    print("| killed | times | the run says |\n|---|---|---|")
    for victim, counts in sorted(outcomes.items()):
        said = "; ".join(f"{status} ({count})" for status, count in counts.most_common())
        print(f"| {victim} | {counts.total()} | {said} |")
    sys.exit(f"{failed} of {options.kills} failed." if failed else 0)


if __name__ == "__main__":
    main()
