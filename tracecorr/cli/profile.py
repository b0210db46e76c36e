from __future__ import annotations

import shlex
from typing import Annotated

import typer

from tracecorr.cli import answer, options
from tracecorr.errors import InputError
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.windows import MAX_STEPS, Window


def profile(
    run: options.Running,
    steps: Annotated[
        int, options.valued("N", "How many steps to profile.", min=1, max=MAX_STEPS)
    ] = answer.PROFILED_STEPS,
    force: Annotated[
        bool, typer.Option("--force", help="Even if CUPTI would stay attached and slow the job.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Profile the same few steps on all ranks of a running job."""
    answer.prepare_libraries()
    from tracecorr.monitor import asking, profiling
    from tracecorr.reports import profiles

    def announce(window: Window) -> None:
        complain(f"waiting for {profiles.steps(window[0], window[1] - 1)}")

    taken = profiling.take(asking.Asker(run), steps, force, announce)
    traced = [each for each in taken.ranks if each.trace]
    if not traced:
        raise InputError(f"{run}: nothing was profiled. {' '.join(profiles.problems(taken))}")
    if as_json:
        answer.print_json(taken)
        return
    first = "" if all(each.here for each in traced) else ", with all of them copied here"
    command = f"tracecorr analyze {shlex.quote(str(run))}/{profiling.traces(taken.window)}"
    print(*profiles.lines(taken), f"\nNext{first}: {command}", sep="\n")
