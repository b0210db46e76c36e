from __future__ import annotations

import math
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from tracecorr import training
from tracecorr.cli import answer
from tracecorr.cli.watch import Watch
from tracecorr.model.errors import InputError
from tracecorr.model.source import Source
from tracecorr_collectors import launch, records
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.settings import HANG_TIMEOUT_S, STARTUP_TIMEOUT_S, Settings

RUNS = "tracecorr-runs"
OTHER_HOSTS_PATIENCE_S = 20
STARTUP_FACTOR = 3
NO_RANK = (
    "no rank ever reported, so there is nothing to analyse. A process becomes a rank when it joins "
    "a torch process group or MPI, calls backward or an optimizer, or calls tracecorr.step(). The "
    "collector is bypassed by python -I, -E or -S, by a replaced PYTHONPATH, and by a container "
    "or remote shell: put `tracecorr run` inside those."
)


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would start it.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="DIR", help="Default: a new folder in tracecorr-runs."
        ),
    ] = None,
    profile_steps: Annotated[
        list[str] | None,
        typer.Option(metavar="A:B", help="Profile steps A to B-1 on all ranks. It may repeat."),
    ] = None,
    hang_timeout: Annotated[
        float,
        typer.Option(
            min=0, metavar="S", help="Report a hang once no rank has advanced for S s; 0 is never."
        ),
    ] = HANG_TIMEOUT_S,
    startup_timeout: Annotated[
        float | None,
        typer.Option(
            min=1,
            metavar="S",
            help="The same before the first step. Default: 900, or 3 x the above.",
        ),
    ] = None,
    kill_on_hang: Annotated[
        bool, typer.Option("--kill-on-hang", help="End the job once a hang is reported.")
    ] = False,
    gpu_hz: Annotated[
        float,
        typer.Option(min=0, max=100, metavar="HZ", help="How often to read NVML; 0 is never."),
    ] = 10,
    no_collectives: Annotated[
        bool, typer.Option("--no-collectives", help="Record steps and phases only.")
    ] = False,
) -> None:
    """Run a job unchanged, record it, and say who held it up."""
    if startup_timeout is None:
        startup_timeout = max(STARTUP_TIMEOUT_S, STARTUP_FACTOR * hang_timeout)
    for option, value in (
        ("--gpu-hz", gpu_hz),
        ("--hang-timeout", hang_timeout),
        ("--startup-timeout", startup_timeout),
    ):
        if not math.isfinite(value):
            raise typer.BadParameter("it is not a number", param_hint=option)
    if kill_on_hang and not hang_timeout:
        raise typer.BadParameter("it needs a --hang-timeout above 0", param_hint="--kill-on-hang")
    windows = _windows(profile_steps or [])
    launch.exit_like(
        record(
            command,
            output,
            kill_on_hang=kill_on_hang,
            collectives=not no_collectives,
            profile_steps=windows,
            gpu_hz=gpu_hz,
            hang_timeout=hang_timeout,
            startup_timeout=startup_timeout,
        )
    )


def _windows(texts: list[str]) -> list[tuple[int, int]]:
    """In order, with those that touch joined into one."""
    asked = []
    for text in texts:
        found = re.fullmatch(r"(\d{1,15}):(\d{1,15})", text.strip())
        if not found or int(found[1]) >= int(found[2]):
            raise typer.BadParameter(
                f"{text!r} is not A:B with A below B, such as 10:13", param_hint="--profile-steps"
            )
        asked.append((int(found[1]), int(found[2])))
    windows: list[tuple[int, int]] = []
    for first, stop in sorted(asked):
        if windows and first <= windows[-1][1]:
            windows[-1] = windows[-1][0], max(stop, windows[-1][1])
        else:
            windows.append((first, stop))
    return windows


def record(
    command: list[str],
    folder: Path | None,
    report_to_stderr: bool = True,
    kill_on_hang: bool = False,
    **options: Any,
) -> int:
    """Runs the job, prints its verdict, and gives its exit status."""
    name = os.urandom(6).hex()
    folder = folder or Path(RUNS, _default_name(name))
    settings = Settings(os.path.abspath(folder), name, training=training.__path__[0], **options)
    if not launch.prepare(settings, command):
        return launch.run(command, None).status
    watch = Watch(settings, kill_on_hang)
    with launch.room_to_finish(settings):
        outcome = launch.run(command, settings.environment(), watch.start)
    launch.finish(settings, outcome, watch.killed)
    if not outcome.started:
        return outcome.status
    try:
        watch.stop()
        _report(folder, name, report_to_stderr)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        complain(f"for the verdict: {shlex.join(['tracecorr', 'analyze', str(folder)])}")
    except Exception as error:  # noqa: BLE001 - nothing of ours may change the job's exit status
        complain(
            str(error) if isinstance(error, InputError) else f"cannot analyse {folder}: {error!r}"
        )
    return outcome.status


def _default_name(launch_name: str) -> str:
    """The wrappers that one srun starts on many hosts must arrive at the same name."""
    job, step = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_STEP_ID", "")
    if job.isdecimal() and step.isdecimal() and os.environ.get("SLURM_STEP_NUM_TASKS") != "1":
        return f"slurm-{job}.{step}"
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{launch_name[:4]}"


def _report(folder: Path, launch_name: str, stderr: bool) -> None:
    if not any(folder.glob(f"rank*{launch_name}*{records.LOG_SUFFIX}")):
        complain(NO_RANK)
        return
    from tracecorr.model import wording
    from tracecorr.readers.recorded.share import share

    seen, deadline = share(folder, launch_name), time.monotonic() + OTHER_HOSTS_PATIENCE_S
    while seen and seen.sees_all_hosts and not seen.others_finished and time.monotonic() < deadline:
        time.sleep(0.5)
        seen = share(folder, launch_name)
    if seen is None:
        complain(f"the logs in {folder} cannot be read")
    elif seen.sees_all_hosts:
        print(file=sys.stderr)
        answer.show(*answer.diagnose(Source(seen.files)), Source([folder]), stderr=stderr)
    else:
        where = f"{wording.numbered('rank', seen.own_ranks)} recorded in {folder}"
        command = f"tracecorr analyze {shlex.quote(str(folder))} OTHER_HOSTS_FOLDERS..."
        complain(
            f"{where}. With every host's folder at hand: {command}"
            if 0 in seen.own_ranks
            else where
        )
