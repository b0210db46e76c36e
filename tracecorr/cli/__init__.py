"""The `tracecorr` command. Verbs import the analysis late: the wrapper lives as long as the job."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from tracecorr.cli import analyze, compare, dash, demo, doctor, export, run, whatif
from tracecorr.model.errors import InputError
from tracecorr_collectors import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(analyze.analyze)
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
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find who holds a distributed training job up, why, and what fixing it gives back."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    try:
        app(prog_name="tracecorr")
    except InputError as error:
        from tracecorr.reports.text import plain

        print(f"tracecorr: {plain(str(error))}", file=sys.stderr)
        sys.exit(2)
