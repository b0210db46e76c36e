from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tracecorr.cli import limiting, options, wrapper
from tracecorr.cli.options import valued
from tracecorr.monitor.outlets import Wishes
from tracecorr.text import units
from tracecorr_collectors.settings import (
    HANG_TIMEOUT_S,
    MAX_OVERHEAD_PERCENT,
    STACK_HZ,
    STARTUP_TIMEOUT_S,
)

STARTUP_FACTOR = 3


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would start it.")
    ],
    output: Annotated[
        Path | None, valued("DIR", "Default: a new folder in tracecorr-runs.", "-o", "--output")
    ] = None,
    profile_steps: Annotated[
        list[str] | None, valued("A:B", "Profile steps A to B-1 on all ranks. It may repeat.")
    ] = None,
    hang_timeout: Annotated[
        float, valued("S", "Report a hang once no rank has advanced for S s; 0 is never.", min=0)
    ] = HANG_TIMEOUT_S,
    startup_timeout: Annotated[
        float | None,
        valued("S", "The same before the first step. Default: 900, or 3 x the above.", min=1),
    ] = None,
    kill_on_hang: Annotated[
        bool, typer.Option("--kill-on-hang", help="End the job once a hang is reported.")
    ] = False,
    gpu_hz: Annotated[
        float, valued("HZ", "How often to read NVML; 0 is never.", min=0, max=100)
    ] = 10,
    stack_hz: Annotated[
        float, valued("HZ", "How often to sample Python stacks; 0 is never.", min=0, max=100)
    ] = STACK_HZ,
    max_overhead: Annotated[
        float,
        valued("PERCENT", "Above this cost, time only some steps; 100 is never.", min=0, max=100),
    ] = MAX_OVERHEAD_PERCENT,
    max_disk: Annotated[
        str | None, valued("SIZE", "Such as 20GB. Beyond it, old steps keep only their summary.")
    ] = None,
    no_collectives: Annotated[
        bool, typer.Option("--no-collectives", help="Record steps and phases only.")
    ] = False,
    no_report: Annotated[
        bool, typer.Option("--no-report", help="End with the job, and leave the verdict for later.")
    ] = False,
    webhook: options.Webhooks = None,
    on_finding: options.Commands = None,
    prometheus: options.Prometheus = None,
    log_to: options.Trackers = None,
    auto_profile: options.AutoProfile = False,
) -> None:
    """Run a job unchanged, record it, and say who held it up."""
    wishes = Wishes.given(webhook, on_finding, prometheus, log_to, auto_profile)
    wishes.check()
    if startup_timeout is None:
        startup_timeout = max(STARTUP_TIMEOUT_S, STARTUP_FACTOR * hang_timeout)
    for option, value in (
        ("--gpu-hz", gpu_hz),
        ("--stack-hz", stack_hz),
        ("--max-overhead", max_overhead),
        ("--hang-timeout", hang_timeout),
        ("--startup-timeout", startup_timeout),
    ):
        if not math.isfinite(value):
            raise typer.BadParameter("it is not a number", param_hint=option)
    if kill_on_hang and not hang_timeout:
        raise typer.BadParameter("it needs a --hang-timeout above 0", param_hint="--kill-on-hang")
    limit = 0
    if max_disk is not None:
        limit = options.parsed(lambda text: limiting.parsed(text, command), max_disk, "--max-disk")
    wrapper.wrap(
        command,
        output,
        report=not no_report,
        kill_on_hang=kill_on_hang,
        wishes=wishes,
        max_disk=limit,
        collectives=not no_collectives,
        profile_steps=_windows(profile_steps or []),
        gpu_hz=gpu_hz,
        stack_hz=stack_hz,
        max_overhead=max_overhead,
        hang_timeout=hang_timeout,
        startup_timeout=startup_timeout,
    )


def _windows(texts: list[str]) -> list[tuple[int, int]]:
    """In order, with those that touch joined into one."""
    both = partial(units.steps, open_ended=False)
    asked = [options.parsed(both, text, "--profile-steps") for text in texts]
    windows: list[tuple[int, int]] = []
    for first, stop in sorted((each.start, each.stop) for each in asked):
        if windows and first <= windows[-1][1]:
            windows[-1] = windows[-1][0], max(stop, windows[-1][1])
        else:
            windows.append((first, stop))
    return windows
