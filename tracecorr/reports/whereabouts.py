"""Where the ranks of a running job are, in words."""

from __future__ import annotations

from collections.abc import Iterator

from tracecorr.analysis.measures.whereabouts import STILL_S
from tracecorr.model.frames import short_name
from tracecorr.model.whereabouts import Line, RankGroup, Spot, Whereabouts
from tracecorr.reports.causes import activity
from tracecorr.text.wording import count, duration, numbered, percent, printable

MOST_GROUPS, MOST_HOSTS, MOST_CALLERS = 8, 3, 3
UNSEEN = (
    "Not seen: {}. Such a rank has ended or not begun, its agent is gone, or its host shares "
    "neither this folder nor a network with the others."
)


def lines(found: Whereabouts, sampling_is_off: bool = False) -> list[str]:
    return list(map(printable, _lines(found, sampling_is_off)))


def _lines(found: Whereabouts, sampling_is_off: bool) -> Iterator[str]:
    seen = found.world_size - len(found.unseen_ranks)
    who = count(seen, "rank") + (f" of {found.world_size:,}" if found.unseen_ranks else "")
    age = "" if found.age_s is None else f" The newest samples are {duration(found.age_s)} old."
    yield f"{who}, over the last {duration(found.span_s)}.{age}"
    if found.unseen_ranks:
        yield UNSEEN.format(numbered("rank", found.unseen_ranks))
    if found.unsampled_ranks:
        why = "the job runs with --stack-hz 0" if sampling_is_off else "none has been sampled"
        yield f"No stacks for {numbered('rank', found.unsampled_ranks)}, as {why}."
    for group in found.groups[:MOST_GROUPS]:
        yield from ("", heading(group))
        for spot in group.places:
            yield from _spot(spot, activity(spot.phase or "other"), "  ")
        if group.workers is not None:
            idle = "  No loader worker is at work."
            yield "  The loader's workers, while they work:" if group.workers else idle
            for spot in group.workers:
                yield from _spot(spot, "", "    ")
    if rest := [rank for group in found.groups[MOST_GROUPS:] for rank in group.ranks]:
        yield from ("", f"Elsewhere, and in --json: {numbered('rank', rest)}")


def heading(group: RankGroup) -> str:
    hosts = group.hosts
    where = ", ".join(hosts) if len(hosts) <= MOST_HOSTS else count(len(hosts), "host")
    first, last = group.steps
    facts = [f"step {first}" if first == last else f"steps {first}-{last}"]
    if group.stopped:
        facts.append("stopped by a signal or a debugger")
    if group.still_s >= STILL_S:
        facts.append(f"no new step or phase for {duration(group.still_s)}")
    return f"{numbered('rank', group.ranks).capitalize()} on {where}: {', '.join(facts)}"


def _spot(spot: Spot, doing: str, indent: str) -> Iterator[str]:
    own = [each for each in spot.frames if each.own]
    first = (own or spot.frames)[:1]
    said = ", ".join(filter(None, [*map(_line, first), doing]))
    yield f"{indent}{percent(spot.share):>4}  {said or 'in a library'}"
    if own and not spot.frames[0].own:
        yield f"{indent}        inside {_line(spot.frames[0])}"
    for caller in own[1 : 1 + MOST_CALLERS]:
        yield f"{indent}        from {_line(caller)}"


def _line(frame: Line) -> str:
    file = short_name(frame.file)
    return f"{file}:{frame.line} {frame.function}" if frame.line else f"{file} {frame.function}"
