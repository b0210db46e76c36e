"""The terminal report's tables: where each rank's time went, and to which operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.table import Table

from tracecorr.model.report import Rank, Report
from tracecorr.reports import causes, hardware
from tracecorr.reports.rows import Rows, sized
from tracecorr.reports.text import plain
from tracecorr.text import wording

MAX_RANKS = 8
MAX_PHASES = 6
MAX_LOGGED = 16
MAX_OPERATORS = 3
_PHASE_ORDER = {
    "data": 0,
    "forward": 1,
    "backward": 2,
    "optimizer": 3,
    "other": 5,
    "communication": 6,
}
_HEADINGS = {"communication": "comm", "checkpoint": "ckpt", "optimizer": "optim"}


def of(report: Report) -> Iterator[Table]:
    alone = not report.ranks
    if not alone:
        yield from _of_job(report)
    if report.gpus and (alone or any(gpu.stands_out for gpu in report.gpus)):
        most = MAX_LOGGED if alone else MAX_RANKS
        yield listed(hardware.gpus(report, most), hardware.gpus_note(report, most))
    if report.baselines and not report.communication:
        yield listed(hardware.baselines(report, MAX_LOGGED))


def listed(rows: Rows, note: str = "") -> Table:
    table = _bare()
    for at, heading in enumerate(rows.headings):
        table.add_column(
            plain(heading), justify="left" if at < rows.words else "right", overflow="fold"
        )
    for row in rows.rows:
        table.add_row(*map(plain, row))
    table.caption, table.caption_justify = note, "left"
    return table


def _of_job(report: Report) -> Iterator[Table]:
    culprits = {rank for finding in report.findings for rank in finding.ranks}
    ranks = sorted(report.ranks, key=lambda r: (r.rank not in culprits, -(r.blame_s or 0)))
    suspect, ranks = ranks[0], sorted(ranks[:MAX_RANKS], key=lambda rank: rank.rank)
    gpu, few = any(rank.gpu for rank in ranks), len(ranks) <= 2
    phases = bool(report.job.step_time_s) and (few or not gpu or bool(report.findings))
    phases &= len(ranks) > 1 or set(ranks[0].step_phases_s) != {"other"}
    if phases:
        yield _phases(report, ranks, culprits)
    if gpu and (few or not phases):
        yield _gpu(report, ranks, culprits)
    transfers = bool(report.findings) and report.findings[0].cause in causes.OF_TRANSFERS
    if transfers or (report.baselines and report.communication):
        yield _bandwidth(report)
    if transfers:
        return
    if suspect.slower_than_peers:
        yield _differences(suspect)
    elif suspect.top_kernels or suspect.top_operators:
        yield _top(suspect, both=few)


def _phases(report: Report, ranks: Sequence[Rank], culprits: set[int]) -> Table:
    step, training = report.job.step_time_s or 1, report.job.training_s or 1
    time: Counter[str] = Counter()
    for rank in ranks:
        time.update(rank.step_phases_s)
    named = [
        finding.phase for finding in report.findings if finding.phase and finding.phase in time
    ]
    shown = list(dict.fromkeys([*named, *(name for name, _ in time.most_common())]))[:MAX_PHASES]
    shown.sort(key=lambda name: _PHASE_ORDER.get(name, 4))
    unit, number = _scale(step)
    rows = [
        [number(rank.step_phases_s.get(name, 0)) for name in shown]
        + [number(s and s * step / training) for s in _waits(report, rank)]
        for rank in ranks
    ]
    headings = [_HEADINGS.get(name, name)[:10] for name in shown]
    return _by_rank(report, f"{unit} a step", headings, ranks, rows, culprits)


def _gpu(report: Report, ranks: Sequence[Rank], culprits: set[int]) -> Table:
    unit, number = _scale(max(rank.gpu.total_s for rank in ranks if rank.gpu) / 10)
    headings = ["compute", "bare comm", "copies", "idle", "for host", "overlap"]
    rows = []
    for rank in ranks:
        row = ["-"] * len(headings)
        if gpu := rank.gpu:
            times = (
                gpu.compute_s,
                gpu.exposed_comm_s,
                gpu.exposed_memcpy_s,
                gpu.idle_s,
                gpu.idle_host_s,
            )
            row = [*map(number, times), "-" if gpu.overlap is None else f"{gpu.overlap:.0%}"]
        rows.append(row + [number(s) for s in _waits(report, rank)])
    return _by_rank(report, f"GPU {unit}", headings, ranks, rows, culprits)


def _waits(report: Report, rank: Rank) -> list[float | None]:
    known = len(report.ranks) > 1 and any(each.blame_s is not None for each in report.ranks)
    return [rank.exposed_wait_s, rank.blame_s] if known else []


def _scale(seconds: float) -> tuple[str, Callable[[float | None], str]]:
    unit, length = wording.time_unit(seconds)
    decimals = 1 if seconds / length >= 10 else 2
    return unit, lambda value: "-" if value is None else f"{value / length:.{decimals}f}"


def _bare(expand: bool = False) -> Table:
    return Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim", expand=expand)


def _by_rank(
    report: Report,
    title: str,
    headings: list[str],
    ranks: Sequence[Rank],
    rows: list[list[str]],
    culprits: set[int],
) -> Table:
    table, hosts = _bare(), len({rank.host for rank in report.ranks}) > 1
    table.add_column(title, no_wrap=True)
    for heading in [*headings, "waited", "blame"][: len(rows[0])]:
        table.add_column(plain(heading), justify="right", no_wrap=True)
    for rank, row in zip(ranks, rows, strict=True):
        name = f"rank {rank.rank}" + (f" {rank.host[:14]}" if hosts and rank.host else "")
        table.add_row(plain(name), *row, style="bold red" if rank.rank in culprits else "")
    if len(report.ranks) > len(ranks):
        table.caption = f"the {len(ranks)} most blamed of {len(report.ranks):,} ranks"
        table.caption_justify = "left"
    return table


def _named(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = _bare(expand=True)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(title, no_wrap=True, overflow="ellipsis", ratio=1)
    for *figures, name in rows:
        table.add_row(*map(plain, figures), plain(name.removeprefix("void ")[:200]))
    return table


def _bandwidth(report: Report) -> Table:
    rows = [
        (
            wording.duration(each.median_transfer_s),
            sized(each.bytes),
            wording.rate(each.busbw_bytes_per_s) if each.busbw_bytes_per_s else "-",
            *([hardware.against_baseline(each)] if report.baselines else []),
            f"{wording.operation(each.op)} in group {each.group}",
        )
        for each in report.communication[:MAX_OPERATORS]
    ]
    against = ["against nccl-tests"] if report.baselines else []
    return _named("most transfer time", ["each", "size", "bus bandwidth", *against], rows)


def _differences(rank: Rank) -> Table:
    rows = [
        (wording.duration(each.step_s), wording.duration(each.peers_step_s), each.name)
        for each in rank.slower_than_peers[:MAX_OPERATORS]
    ]
    return _named("slower than on its peers, a step", [f"rank {rank.rank}", "peers"], rows)


def _top(rank: Rank, both: bool) -> Table:
    places = [
        (p, top) for p, top in (("GPU", rank.top_kernels), ("CPU", rank.top_operators)) if top
    ]
    rows = [
        (place, wording.duration(each.self_s), f"{each.count:,}", each.name)
        for place, top in (places if both else places[:1])
        for each in top[:MAX_OPERATORS]
    ]
    return _named(f"most time on rank {rank.rank}", ["", "time", "calls"], rows)
