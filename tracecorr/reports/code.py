"""The lines of code behind a finding, in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tracecorr.analysis.search.pricing import Loss
from tracecorr.model import frames
from tracecorr.model.histories import Frame
from tracecorr.model.report import Code, Finding
from tracecorr.text.wording import duration, printable

MAX_CALLERS, MAX_NAME = 3, 120
# The advice for any other cause still holds once the line is known.
_SEARCHED_FOR = ("unknown", "compute", "kernel_launch", "load_imbalance")
_ADVICE = {
    "straggler": "Make that code quicker, call it less often, or move it to another thread or "
    "process. Every rank waits while one of them runs it.",
    "slowdown": "Look at why that code takes longer than it did: a branch that was not taken "
    "before, or data that piles up.",
    "inefficiency": "Make that code quicker, call it less often, or move it out of the loop.",
}


def with_code(finding: Finding, loss: Loss) -> Finding:
    """A finding that was stored may have these words already."""
    if not loss.code:
        return finding
    first, compared = loss.code[0], "rank" if finding.kind == "straggler" else "step"
    subject = "The workers' time goes to" if first.in_worker else "The time goes to"
    said, summary = f" {subject} {_cost(first, compared)}.", finding.summary
    lines = [each for each in _lines(loss, compared) if each not in finding.evidence]
    return replace(
        finding,
        summary=summary if summary.endswith(said) else summary + said,
        evidence=[*lines, *finding.evidence],
        advice=_ADVICE[finding.kind] if finding.cause in _SEARCHED_FOR else finding.advice,
        code=list(loss.code),
    )


def line(where: Code | Frame) -> str:
    """For example "train.py:88 log_histograms"."""
    file, function = (e[-MAX_NAME:] for e in (frames.short_name(where.file), where.function))
    return printable(f"{file}{'' if where.line is None else f':{where.line}'} {function}")


def _cost(code: Code, compared: str) -> str:
    own = f"{line(code)}, {duration(code.step_s or 0)} a step"
    if code.peers_step_s is None:
        return own
    usual = duration(code.peers_step_s) if code.peers_step_s else "none"
    if compared == "rank":
        return f"{own} here and {usual} on the others"
    return f"{own} in the slow steps and {usual} in the others"


def _lines(loss: Loss, compared: str) -> Iterator[str]:
    first, *others = loss.code
    frame = Frame(first.file, first.line, first.function)
    if frame in loss.stack:
        at = loss.stack.index(frame)
        above = [e for e in reversed(loss.stack[:at]) if not frames.is_plumbing(e.file)]
        above = [each for each in above if not frames.package(each.file)] or above
        below = [each for each in loss.stack[at + 1 :] if frames.package(each.file) != "tracecorr"]
        parts = [f"mostly inside {line(below[-1])}"] if below else []
        if above:
            parts.append(f"called from {', from '.join(map(line, above[:MAX_CALLERS]))}")
        if parts:
            yield f"That line is {', and is '.join(parts)}."
    for each in others:
        yield f"More goes to {_cost(each, compared)}."
