"""From paths to a report on the screen, for every verb that ends in one."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import json
import os
import platform
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tracecorr.cli import options
from tracecorr.errors import InputError
from tracecorr.readers.source import Source
from tracecorr_collectors.masking import MASK

if TYPE_CHECKING:
    from rich.console import Console

    from tracecorr.model.profiles import Profile
    from tracecorr.model.report import Prediction, Report
    from tracecorr.model.run import Run
    from tracecorr.model.studies import Comparison
    from tracecorr.model.whereabouts import Whereabouts
    from tracecorr.monitor.windows import Analysis
    from tracecorr_dashboards.live import Live
    from tracecorr_dashboards.site import Site

PROFILED_STEPS = 3
# glibc's M_ARENA_MAX, M_MMAP_MAX and M_TRIM_THRESHOLD.
_MALLOPT = (-8, 1), (-4, 0), (-1, 1 << 30)


def load(source: Source) -> Run:
    with reading(source) as shown:
        from tracecorr.loading import Opened

        return Opened(shown).load()


def diagnose(source: Source) -> Analysis:
    with reading(source) as shown:
        from tracecorr.monitor.windows import analysed

        return analysed(shown)


@contextlib.contextmanager
def reading(source: Source) -> Iterator[Source]:
    # The process is about to end and makes few cycles, so collecting would only cost time.
    gc.disable()
    atexit.register(gc.freeze)
    prepare_libraries()
    with _progress_bar() as progress:
        yield replace(source, progress=progress)


def prepare_libraries() -> None:
    """Call it before the analysis is imported."""
    # Nothing here needs BLAS, whose idle threads would spin beside our workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # With one heap, what Arrow or a thread frees serves the rest, and is not given back first.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        for setting in _MALLOPT:
            ctypes.CDLL(None).mallopt(*setting)


def show(analysis: Analysis, source: Source, stderr: bool = False) -> None:
    from tracecorr.reports.terminal import print_report

    command = _profile_command(analysis, source) or ["dash", *options.typed(source)]
    print_report(console(stderr), analysis.report, shlex.join(["tracecorr", *command]))


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, highlight=False)


def print_json(result: Report | Prediction | Comparison | Profile | Whereabouts) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False))


def site(source: Source, follows: bool = False) -> Live:
    """One that `follows` its job also waits for it to begin."""
    with reading(source) as shown:
        from tracecorr_dashboards.following import Following

        following = Following(shown, waits=follows)
        seen = following.look()
    from tracecorr_dashboards.live import Live

    first, more = os.path.basename(os.path.abspath(source.paths[0])), len(source.paths) - 1
    return Live(
        seen, f"{first} and {more} more" if more else first, following.look if follows else None
    )


def write_html(site: Site, file: Path, inputs: Sequence[Path]) -> None:
    from tracecorr.reports.files import writing
    from tracecorr_dashboards import report

    refuse_input(file, inputs)
    with writing(file) as out:
        out.write(report.page(site).encode())


def refuse_input(out: Path, paths: Sequence[Path]) -> None:
    from tracecorr.readers.reading import recognise

    inside = any(Path(os.path.realpath(out)).is_relative_to(os.path.realpath(p)) for p in paths)
    if inside and os.path.isfile(out) and recognise(out):
        raise InputError(f"{out}: it is part of the input, so write to another name")


def _profile_command(analysis: Analysis, source: Source) -> list[str] | None:
    """When only the operators can say more, the next step is to profile the slow steps."""
    report, job = analysis.report, analysis.manifest.get("command")
    if not report.findings or not isinstance(job, list) or MASK in str(job):
        return None
    if "torch" not in analysis.manifest["software"]:
        return None
    worst = report.findings[0]
    if worst.cause not in ("compute", "unknown") or not worst.steps or worst.code:
        return None
    if report.job.status == "running":
        has_window = any(rank.slower_than_peers for rank in report.ranks)
        return None if has_window else ["profile", str(source.paths[0])]
    # A fault may come and go: only the ends of its range are sure to be slow.
    first = worst.steps[0]
    return ["run", "--profile-steps", f"{first}:{first + PROFILED_STEPS}", "--", *map(str, job)]


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress

    bar = progress.Progress(
        "Reading",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        auto_refresh=False,  # a thread must not exist when workers are forked
    )
    task = bar.add_task("")

    def advance(done: int, total: int) -> None:
        drawn = 100 * bar.tasks[0].completed // max(total, 1)
        bar.update(task, completed=done, total=total, refresh=drawn != 100 * done // max(total, 1))
        bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
