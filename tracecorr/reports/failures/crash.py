"""The finding for a crash: who died first and where, and how the others ended."""

from __future__ import annotations

from tracecorr.analysis.failures.crashes import Crash
from tracecorr.analysis.failures.places import by_rank, places
from tracecorr.model.report import Finding
from tracecorr.model.run import Run, missing_ranks
from tracecorr.reports.failures import phrases
from tracecorr.reports.failures.phrases import MAX_LINES, how_it_ended, ranks


def crash_finding(run: Run, crash: Crash) -> Finding:
    where, exits = places(run), crash.exits
    about = crash.culprits or crash.first[:1]
    evidence = []
    for rank in about[:MAX_LINES]:
        host = by_rank(run.ranks)[rank]["host"]
        who = f"Rank {rank} on {host}" if host else f"Rank {rank}"
        place = phrases.place(where[rank], with_step=True, with_innermost=True)
        evidence.append(f"{who}: {place}.")
    others = phrases.alike(
        (rank, "lost the connection to a peer" if end.cause == "lost_peer" else how_it_ended(end))
        for rank, end in exits.items()
        if rank not in about
    )
    for text, alike in list(others.items())[:MAX_LINES]:
        evidence.append(f"{ranks(alike).capitalize()}: {text.rstrip('.')}.")
    if not about:
        evidence += [f"Rank {r} {how_it_ended(end)}" for r, end in exits.items() if end.error][:1]
    shown = [where[rank] for rank in about or where]
    summary = _summary(run, crash)
    return phrases.finding("crash", crash.cause, crash.culprits, shown, summary, evidence)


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
