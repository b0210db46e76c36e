"""The `tracecorr` command. Verbs import the analysis late: the wrapper lives as long as the job."""

from __future__ import annotations

from typing import Annotated

import typer

from tracecorr.cli import (
    analyze,
    compare,
    dash,
    demo,
    doctor,
    errors,
    export,
    profile,
    run,
    stacks,
    watch,
    whatif,
)
from tracecorr_collectors import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(analyze.analyze)
app.command()(watch.watch)
app.command()(stacks.stacks)
app.command()(profile.profile)
app.command()(dash.dash)
app.command()(whatif.whatif)
app.command()(compare.compare)
app.command()(export.export)
app.command()(demo.demo)
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tracecorr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find who holds a distributed training job up, why, and what fixing it gives back."""
    if context.invoked_subcommand not in ("run", "doctor"):
        errors.require_room()


def main() -> None:
    with errors.handled():
        app(prog_name="tracecorr")
