"""Predictions in words and as rows, for the terminal and the dashboard alike."""

from __future__ import annotations

from tracecorr.analysis import verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.model.report import Prediction
from tracecorr.model.studies import Buckets, Placement, Placements
from tracecorr.reports.rows import Rows, known, money, sized
from tracecorr.reports.verdicts import doubtful
from tracecorr.studies.whatif import Outcome
from tracecorr.text import wording


def worded(job: Attribution, outcome: Outcome) -> Prediction:
    """A study's prediction, or an empty one that says why there is none."""
    if isinstance(outcome, Prediction):
        return outcome
    step_s = job.graph.steps.mean_s if job.graph.steps.steady.any() else None
    return Prediction(step_s, None, None, verdict.replay_error(job), doubtful(job, outcome))


def headline(change: str, then_s: float, now_s: float) -> str:
    then, now = wording.duration(then_s), wording.duration(now_s)
    if then == now:
        return f"With {change}, a step still takes {now}"
    return f"With {change}, a step takes {then} instead of {now}"


def link(links: Placements) -> str:
    given = links.placement
    words = [wording.bit_rate(given.bandwidth_bytes_per_s)] if given.bandwidth_bytes_per_s else []
    words += [] if links.latency_s is None else [f"{wording.duration(links.latency_s)} of latency"]
    between = "hosts" if given.name == "by host" else "regions"
    return f"{' and '.join(words)} between {len(given.regions):,} {between}"


def traffic(links: Placements) -> str:
    given = links.placement
    said = "It is not known how many bytes cross between them."
    if given.crossing_bytes is not None:
        said = f"{wording.size(given.crossing_bytes)} a step cross between them."
    if given.step_cost is not None:
        said += f" 1,000 steps cost {money(1000 * given.step_cost)}"
        before = links.measured_step_cost
        said += "." if before is None else f" instead of {money(1000 * before)}."
    return said


def _placed(placement: Placement, step_s: float) -> dict[str, str]:
    return {
        "step": wording.duration(placement.step_time_s),
        "speed": f"{step_s / placement.step_time_s:.2f}x",
        "crossing": sized(placement.crossing_bytes),
        "1,000 steps cost": money(placement.step_cost and 1000 * placement.step_cost),
    }


def sweep(links: Placements, step_s: float) -> Rows:
    rows = [
        {"bandwidth": wording.bit_rate(each.bandwidth_bytes_per_s or 0), **_placed(each, step_s)}
        for each in links.sweep
    ]
    return known(rows)


def cuts(links: Placements, step_s: float) -> Rows:
    rows = []
    for each in links.cuts:
        regions = wording.shortened("/".join(each.regions), 30)
        rows.append({"cut across": f"{each.name}: {regions}", **_placed(each, step_s)})
    return known(rows)


def padding(waste: float, imbalance: float | None) -> str:
    said = f"{wording.percent(waste)} of the batches is padding"
    if imbalance is None:
        return f"{said}."
    return f"{said}, and a step's fullest rank has {wording.percent(imbalance)} more than the mean."


def bucketings(buckets: Buckets) -> Rows:
    rows = [
        [
            str(each.buckets),
            wording.shortened(str(each.bounds), 50),
            wording.percent(each.padding_waste),
            wording.duration(each.step_time_s),
            f"{each.speedup:.2f}x",
        ]
        for each in buckets.counts
    ]
    return Rows(["buckets", "bounds", "padding", "step", "speed"], rows, 2)


def sampler(buckets: Buckets) -> str:
    bounds = buckets.counts[-1].bounds
    return f"batch_sampler=tracecorr.BucketSampler(lengths, batch_size, {bounds})"
