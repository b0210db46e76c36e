"""The wrapper's course: record the job, watch it, report on it, and end as it did."""

from __future__ import annotations

import math
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tracecorr import training
from tracecorr.cli import aside
from tracecorr.cli.hangs import Watch
from tracecorr.cli.limiting import Limiting
from tracecorr.cli.monitoring import Monitoring
from tracecorr.cli.sealing import Sealing
from tracecorr.monitor.outlets import Wishes
from tracecorr_collectors import launch, records
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.settings import Settings

RUNS = "tracecorr-runs"
# The report keeps the job's allocation, GPUs and all.
REPORT_S = 30
# A scheduler follows SIGTERM with SIGKILL, which would replace the job's status. Docker is the
# quickest, with 10 s.
REPORT_AFTER_SIGTERM_S = 6
# For the monitor to tell how the job ended.
LAST_ALERTS_S = 15
NO_RANK = (
    "no rank ever reported, so there is nothing to analyse. A process becomes a rank when it joins "
    "a torch process group or MPI, calls backward or an optimizer, or calls tracecorr.step(). The "
    "collector is bypassed by python -I, -E or -S, by a replaced PYTHONPATH, and by a container "
    "or remote shell: put `tracecorr run` inside those."
)


def wrap(
    command: list[str],
    folder: Path | None,
    report: bool,
    kill_on_hang: bool,
    wishes: Wishes,
    max_disk: int = 0,
    **options: Any,
) -> NoReturn:
    name = new_name()
    folder = folder or Path(RUNS, _default_folder(name))
    monitoring, sealing = Monitoring(folder, name, wishes), Sealing(folder, name)
    limiting = Limiting(folder, name, max_disk)

    def follow() -> None:
        sealing.start()
        if max_disk:
            limiting.start()
        if report or wishes:
            monitoring.start()

    with launch.Relay() as relay:
        options["max_disk"] = max_disk
        outcome = record(command, folder, name, relay, kill_on_hang, follow, **options)
        try:
            ended_at, terminated = time.monotonic(), relay.terminated_at is not None
            limiting.end()
            sealing.end(hurried=terminated)
            patience_s = REPORT_AFTER_SIGTERM_S if terminated else LAST_ALERTS_S
            monitoring.end(patience_s, failed=outcome.status != 0)
            if outcome.recorded and sys.stderr is not None:
                _close(folder, name, outcome.status, relay, report)
            monitoring.join(lambda: relay.signalled_since_end)
            sealing.join(ended_at, lambda: relay.signalled_since_end)
            limiting.join()
        finally:
            launch.exit_like(outcome.status)


def new_name() -> str:
    return os.urandom(6).hex()


def record(
    command: list[str],
    folder: Path,
    name: str,
    relay: launch.Relay,
    kill_on_hang: bool = False,
    follow: Callable[[], None] | None = None,
    **options: Any,
) -> launch.Outcome:
    settings = Settings(os.path.abspath(folder), name, training=training.__path__[0], **options)
    if not launch.prepare(settings, command):
        return launch.run(command, None, relay)
    watch = Watch(settings, kill_on_hang)

    def started(job: int) -> None:
        """No thread may exist before, as the job is forked."""
        watch.start(job)
        if follow:
            follow()

    with launch.room_to_finish(settings):
        outcome = launch.run(command, settings.environment(), relay, started)
    launch.finish(settings, outcome, watch.killed)
    watch.stop()
    return outcome


def _default_folder(launch_name: str) -> str:
    """The wrappers that one srun starts on many hosts must arrive at the same name."""
    job, step = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_STEP_ID", "")
    if job.isdecimal() and step.isdecimal() and os.environ.get("SLURM_STEP_NUM_TASKS") != "1":
        return f"slurm-{job}.{step}"
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{launch_name[:4]}"


def _close(folder: Path, name: str, status: int, relay: launch.Relay, report: bool) -> None:
    later = shlex.join(["tracecorr", "analyze", str(folder)])
    if not any(folder.glob(f"rank*{name}*{records.LOG_SUFFIX}")):
        complain(launch.early_failure(status) if status else NO_RANK)
        return
    if not report:
        complain(f"for the verdict: {later}")
        return
    began = time.monotonic()

    def why_stop() -> str | None:
        now, terminated = time.monotonic(), relay.terminated_at or math.inf
        if relay.signalled_since_end or now > terminated + REPORT_AFTER_SIGTERM_S:
            return "we were told to end"
        return f"it took more than {REPORT_S} s" if now > began + REPORT_S else None

    try:
        aside.run("tracecorr.cli.closing", [str(folder), name], why_stop)
    except aside.StoppedError as cause:
        complain(f"no closing report, as {cause}. For the verdict: {later}")
