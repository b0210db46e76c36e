"""The finding for a crash: who died first and where, and how the others ended."""

from __future__ import annotations

from dataclasses import replace

from tracecorr.analysis.failures.crashes import Crash
from tracecorr.analysis.failures.places import Place, by_rank, places
from tracecorr.arrays import columns
from tracecorr.model.report import Finding
from tracecorr.model.run import Run, missing_ranks
from tracecorr.reports.failures import out_of_memory, phrases
from tracecorr.reports.failures.phrases import MAX_LINES, how_it_ended, ranks

UNEQUAL_SIZES = (
    "The cause may be another rank: gloo aborts one that is sent more than it expects, and untimed "
    "steps keep no sizes. --max-overhead 100 records them."
)


def crash_finding(run: Run, crash: Crash) -> Finding:
    where, exits = places(run), crash.exits
    about = crash.culprits or crash.first[:1]
    evidence = []
    for rank in about[:MAX_LINES]:
        host = by_rank(run.ranks)[rank]["host"]
        who = f"Rank {rank} on {host}" if host else f"Rank {rank}"
        place = phrases.place(where[rank], with_step=True, with_innermost=True)
        evidence.append(f"{who}: {place}.")
    if any(exits[rank].aborted for rank in crash.first) and _may_hide_unequal_sizes(run):
        evidence.append(UNEQUAL_SIZES)
    memory = None
    if crash.cause == "out_of_memory":
        memory = _out_of_memory(run, crash, where[crash.first[0]])
        evidence += memory.evidence
    others = phrases.alike((rank, _end(run, crash, rank)) for rank in exits if rank not in about)
    for text, alike in list(others.items())[:MAX_LINES]:
        evidence.append(phrases.of_ranks(alike, text))
    if not about:
        evidence += [f"Rank {r} {how_it_ended(end)}" for r, end in exits.items() if end.error][:1]
    shown = [where[rank] for rank in about or where]
    summary = _summary(run, crash)
    found = phrases.finding("crash", crash.cause, crash.culprits, shown, summary, evidence)
    return replace(found, summary=memory.summary, advice=memory.advice) if memory else found


def _may_hide_unequal_sizes(run: Run) -> bool:
    on_gpu = columns.bools(run.communications, "on_gpu").any()
    return bool(columns.bools(run.steps, "untimed").any() and not on_gpu)


def _out_of_memory(run: Run, crash: Crash, place: Place) -> out_of_memory.Words:
    earliest, alike = crash.first[0], [r for r in crash.first if r in run.failed_allocations]
    who = f"Rank {earliest}"
    if len(alike) > 1:
        who = f"{ranks(alike).capitalize()} died together. {who}"
    return out_of_memory.describe(who, run.failed_allocations[earliest], place)


def _end(run: Run, crash: Crash, rank: int) -> str:
    if crash.exits[rank].cause == "lost_peer":
        return "lost the connection to a peer"
    if rank in run.failed_allocations:
        return "ran out of GPU memory"
    return how_it_ended(crash.exits[rank])


def _summary(run: Run, crash: Crash) -> str:
    if crash.mismatch:
        return phrases.disagreement(crash.mismatch)
    if not crash.first:
        missing = missing_ranks(run)
        unseen = f" There is no data for {ranks(missing)}." if missing else ""
        return f"The job failed, and it cannot be told which rank died first.{unseen}"
    who, earliest = ranks(crash.first).capitalize(), crash.first[0]
    ended = how_it_ended(crash.exits[earliest]).rstrip(".")
    if len(crash.first) == 1:
        return f"{who} died first: it {ended}." if run.world_size > 1 else f"{who} {ended}."
    if crash.culprits:
        return f"{who} died first, together: rank {earliest} {ended}."
    return f"{who} died together, so no rank stands out: rank {earliest} {ended}."
