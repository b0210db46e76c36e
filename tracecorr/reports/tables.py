"""The terminal report's tables: where each rank's time went, and to which operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.table import Column, Table

from tracecorr.model.report import Rank, Report
from tracecorr.reports import causes, hardware
from tracecorr.reports.rows import Rows, sized, timed
from tracecorr.reports.text import plain
from tracecorr.text import wording

MAX_RANKS = 8
MAX_PHASES = 6
MAX_LOGGED = 16
MAX_OPERATORS = 3
# Other names go in the gap.
_PHASE_ORDER = ["data", "forward", "backward", "optimizer", None, "other", "communication"]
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
    columns = [
        Column(plain(heading), justify="left" if at < rows.words else "right", overflow="fold")
        for at, heading in enumerate(rows.headings)
    ]
    return _table(columns, rows.rows, caption=note)


def _table(columns: Iterable[Column], rows: Iterable[Iterable[str]], **more: Any) -> Table:
    table = Table(
        *columns, box=None, pad_edge=False, header_style="dim", caption_justify="left", **more
    )
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _figures(headings: Iterable[str]) -> list[Column]:
    return [Column(plain(heading), justify="right", no_wrap=True) for heading in headings]


def _of_job(report: Report) -> Iterator[Table]:
    culprits = _culprits(report)
    ranks = sorted(report.ranks, key=lambda r: (r.rank not in culprits, -(r.blame_s or 0)))
    suspect, ranks = ranks[0], sorted(ranks[:MAX_RANKS], key=lambda rank: rank.rank)
    gpu, few = any(rank.gpu for rank in ranks), len(ranks) <= 2
    phases = bool(report.job.step_time_s) and (few or not gpu or bool(report.findings))
    phases &= len(ranks) > 1 or set(ranks[0].step_phases_s) != {"other"}
    if phases:
        yield _phases(report, ranks)
    if gpu and (few or not phases):
        yield _gpu(report, ranks)
    transfers = bool(report.findings) and report.findings[0].cause in causes.OF_TRANSFERS
    if transfers or (report.baselines and report.communication):
        yield _bandwidth(report)
    if transfers:
        return
    if suspect.slower_than_peers:
        yield _differences(suspect)
    elif suspect.top_kernels or suspect.top_operators:
        yield _top(suspect, both=few)


def _culprits(report: Report) -> set[int]:
    return {rank for finding in report.findings for rank in finding.ranks}


def _phases(report: Report, ranks: Sequence[Rank]) -> Table:
    step, training = report.job.step_time_s or 1, report.job.training_s or 1
    time: Counter[str] = Counter()
    for rank in ranks:
        time.update(rank.step_phases_s)
    named = [each.phase for each in report.findings if each.phase and each.phase in time]
    shown = list(dict.fromkeys([*named, *(name for name, _ in time.most_common())]))[:MAX_PHASES]
    shown.sort(key=lambda name: _PHASE_ORDER.index(name if name in _PHASE_ORDER else None))
    unit, number = _scale(step)
    rows = [
        [number(rank.step_phases_s.get(name, 0)) for name in shown]
        + [number(s and s * step / training) for s in _waits(report, rank)]
        for rank in ranks
    ]
    headings = [_HEADINGS.get(name, name)[:10] for name in shown]
    return _by_rank(report, f"{unit} a step", headings, ranks, rows)


def _gpu(report: Report, ranks: Sequence[Rank]) -> Table:
    unit, number = _scale(max(rank.gpu.total_s for rank in ranks if rank.gpu) / 10)
    headings = ["compute", "bare comm", "copies", "idle", "for host", "overlap"]
    rows = []
    for rank in ranks:
        row = ["-"] * len(headings)
        if gpu := rank.gpu:
            busy = gpu.compute_s, gpu.exposed_comm_s, gpu.exposed_memcpy_s
            overlap = "-" if gpu.overlap is None else f"{gpu.overlap:.0%}"
            row = [*map(number, busy), number(gpu.idle_s), number(gpu.idle_host_s), overlap]
        rows.append(row + [number(s) for s in _waits(report, rank)])
    return _by_rank(report, f"GPU {unit}", headings, ranks, rows)


def _waits(report: Report, rank: Rank) -> list[float | None]:
    known = len(report.ranks) > 1 and any(each.blame_s is not None for each in report.ranks)
    return [rank.exposed_wait_s, rank.blame_s] if known else []


def _scale(seconds: float) -> tuple[str, Callable[[float | None], str]]:
    unit, length = wording.time_unit(seconds)
    decimals = 1 if seconds / length >= 10 else 2
    return unit, lambda value: "-" if value is None else f"{value / length:.{decimals}f}"


def _by_rank(
    report: Report, title: str, headings: list[str], ranks: Sequence[Rank], rows: list[list[str]]
) -> Table:
    # Where the table is too wide, this heading takes two lines and no figure is cut.
    wait = Column("exposed wait", justify="right", min_width=len("exposed"))
    figures = [*_figures(headings), wait, *_figures(["blame"])][: len(rows[0])]
    hosts, culprits = len({rank.host for rank in report.ranks}) > 1, _culprits(report)
    for rank, row in zip(ranks, rows, strict=True):
        row.insert(0, f"rank {rank.rank}" + (f" {rank.host[:14]}" if hosts and rank.host else ""))
    styles = ["bold red" if rank.rank in culprits else "" for rank in ranks]
    table = _table([Column(title, no_wrap=True), *figures], rows, row_styles=styles)
    if len(report.ranks) > len(ranks):
        table.caption = f"the {len(ranks)} most blamed of {len(report.ranks):,} ranks"
    return table


def _named(title: str, headings: Iterable[str], rows: Sequence[Sequence[str]]) -> Table:
    """Each row ends in a name, which takes the room that is left."""
    columns = [*_figures(headings), Column(title, no_wrap=True, ratio=1)]
    cells = ([*figures, name.removeprefix("void ")[:200]] for *figures, name in rows)
    return _table(columns, cells, expand=True)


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
    slower = rank.slower_than_peers[:MAX_OPERATORS]
    rows = [(timed(each.step_s), timed(each.peers_step_s), each.name) for each in slower]
    return _named("slower than on its peers, a step", [f"rank {rank.rank}", "peers"], rows)


def _top(rank: Rank, both: bool) -> Table:
    tops = {"GPU": rank.top_kernels, "CPU": rank.top_operators}
    places = [(place, top) for place, top in tops.items() if top]
    rows = [
        (place, wording.duration(each.self_s), f"{each.count:,}", each.name)
        for place, top in (places if both else places[:1])
        for each in top[:MAX_OPERATORS]
    ]
    return _named(f"most time on rank {rank.rank}", ["", "time", "calls"], rows)
