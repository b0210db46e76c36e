"""Holds tracecorr's answer about each recording against the truth, and tabulates the result."""

import statistics
from dataclasses import dataclass

import tracecorr
from testkit.real.fault_plan import CAUSES
from testkit.real.fault_recording import mean_step_s

# By definition, what costs less than this share of the steps that it affects is no straggler.
LEAST_SIZE = 0.03
LABELS = {"gpu_throttling": "gpu_throttling (synthetic NVML)"}


@dataclass
class Score:
    truth: dict
    findings: list
    right_rank: bool = False
    right_cause: bool = False
    predicted: float | None = None

    @property
    def error(self):
        """No prediction counts as "nothing to gain"."""
        return (self.predicted or 1) / self.truth["speedup"] - 1

    @property
    def accuses(self):
        return any(finding.kind == "straggler" for finding in self.findings)


def is_control(truth):
    # A pinned twin is not healthy: three of its ranks share a core.
    return not truth["faults"] and truth["bed"] != "pinned"


def is_faulty(truth):
    return bool(truth["faults"]) and truth["measured_size"] >= LEAST_SIZE


def score(folder, truth):
    report = tracecorr.analyze(tracecorr.load(folder / truth["run"]))
    faults, findings, job = truth["faults"], report.findings, report.job
    if not faults or not findings:
        return Score(truth, findings)
    top, predicted = findings[: len(faults)], findings[0].speedup_if_fixed
    if len(faults) == 1:
        right_cause = top[0].cause == faults[0]["cause"]
        return Score(truth, findings, _names(top[0], faults[0]), right_cause, predicted)
    right_rank = all(any(_names(found, fault) for found in top) for fault in faults)
    right_cause = all(
        any(_names(found, fault) and found.cause == fault["cause"] for found in top)
        for fault in faults
    )
    predicted = job.training_s / (job.training_s - job.lost_s) if job.lost_s else None
    return Score(truth, findings, right_rank, right_cause, predicted)


def _names(finding, fault):
    if fault["cause"] == "network" and fault["ranks"]:
        # A ring runs at its slowest link's pace, so the link may be beyond telling.
        return finding.kind == "comm_stall" and finding.ranks in ([], fault["ranks"])
    return finding.ranks == fault["ranks"]


def describe(scored):
    """One line about a run."""
    truth = scored.truth
    found = "; ".join(f"{each.kind} {each.cause} {each.ranks}" for each in scored.findings)
    head = f"{truth['run']} {truth['layout']}"
    if not truth["faults"]:
        return f"{'ALARM' if found else 'ok':5} {head} healthy ({truth['bed']}) -> {found or '-'}"
    planted = " + ".join(
        f"{fault['phase'] or fault['cause']} {fault['ranks']} {_pattern(fault)}"
        for fault in truth["faults"]
    )
    mark = "RANK" if not scored.right_rank else "ok" if scored.right_cause else "CAUSE"
    return (
        f"{mark:5} {head} {planted} {truth['measured_size']:.0%} -> {found or '-'} | measured "
        f"{truth['speedup']:.3f}, predicted {scored.predicted or 1:.3f}, {scored.error:+.1%}"
    )


def _pattern(fault):
    first, _, every = fault["steps"]
    return "periodic" if every > 1 else "passing" if first else "persistent"


def tables(scores):
    faulty = [each for each in scores if is_faulty(each.truth)]
    controls = [each for each in scores if is_control(each.truth)]

    layouts = sorted({each.truth["layout"] for each in scores})

    def by(label, order):
        groups = {name: [each for each in faulty if label(each.truth) == name] for name in order}
        return [_row(LABELS.get(name, name), group) for name, group in groups.items() if group]

    def single(label):
        return lambda truth: label(truth["faults"][0]) if len(truth["faults"]) == 1 else "two"

    lines = [
        "| fault | runs | measured size | right rank | right cause | speed-up error: median "
        "| 90th percentile |",
        "|---" * 7 + "|",
        *by(single(lambda fault: fault["cause"]), CAUSES),
        *by(single(_pattern), ["persistent", "passing", "periodic"]),
        *by(lambda truth: "two at once" if len(truth["faults"]) > 1 else None, ["two at once"]),
        *by(lambda truth: truth["layout"], layouts),
        *([_row("**all**", faulty)] if faulty else []),
        "",
        "| healthy | runs | a straggler named | any finding | step time repeats within |",
        "|---" * 5 + "|",
    ]
    for name in (*layouts, "**all**"):
        if group := [each for each in controls if name in (each.truth["layout"], "**all**")]:
            accused = sum(each.accuses for each in group)
            found = sum(bool(each.findings) for each in group)
            lines.append(f"| {name} | {len(group)} | {accused} | {found} | {_repeats(group)} |")
    return "\n".join(lines)


def _repeats(controls):
    """The standard deviation between runs of one job: the noise in a measured speed-up."""
    plain = [each.truth for each in controls if each.truth["bed"] == "plain"]
    if len(plain) < 2 or len({truth["layout"] for truth in plain}) > 1:
        return ""
    means = [mean_step_s(truth["step_s"]) for truth in plain]
    return f"{statistics.stdev(means) / statistics.mean(means):.1%}"


def _row(name, scores):
    errors = sorted(abs(each.error) for each in scores)
    sizes = [each.truth["measured_size"] for each in scores]
    ranks = sum(each.right_rank for each in scores)
    causes = sum(each.right_cause for each in scores)
    ninetieth = errors[-(len(errors) // 10) - 1]
    return (
        f"| {name} | {len(scores)} | {min(sizes):.0%} to {max(sizes):.0%} "
        f"| {ranks} ({ranks / len(scores):.0%}) | {causes} ({causes / len(scores):.0%}) "
        f"| {statistics.median(errors):.1%} | {ninetieth:.1%} |"
    )
