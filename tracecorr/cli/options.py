"""Arguments that several verbs take."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tracecorr.errors import InputError
from tracecorr.readers.source import Source


def valued(metavar: str, said: str, *names: str, **more: Any) -> Any:
    """An option that takes a value."""
    return typer.Option(*names, metavar=metavar, help=said, **more)


Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="The files and folders of one job.")
]
Running = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder of a running job.")]
Json = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
# The fields of Source that a flag sets: their type, placeholder and help.
READING = {
    "attempt": (int, "N", "Which attempt, from 0. Default: the last that trained."),
    "time_zone": (str, "ZONE", "Of an nvidia-smi log's times: UTC, +02:00 or Europe/Paris."),
    "smi_columns": (str, "NAMES", "The --query-gpu list of an nvidia-smi log with no header."),
    "gpu_ranks": (str, "RANKS", "The rank on each GPU of nvidia-smi logs, such as 4-7."),
    "scheduler": (str, "ADDRESS", "Read the ranks' files on this Dask scheduler's workers."),
    "steps": (str, "A:B", "Only steps A to B-1. Either number may be left out."),
    "last": (str, "TIME", "Only the steps of the job's last 90s, 30m, 2h or 1d."),
}

LOOPBACK = "127.0.0.1"
Host = Annotated[str, valued("H", "Where to listen. The printed token is always needed.")]
Port = Annotated[
    int | None, valued("N", "Default: 8050, or any if that is taken.", min=0, max=65535)
]
Html = Annotated[Path | None, valued("FILE", "Also write a self-contained HTML report.")]

Webhooks = Annotated[
    list[str] | None, valued("URL", "POST each alert there, as JSON. Or set TRACECORR_WEBHOOK.")
]
Commands = Annotated[
    list[str] | None, valued("COMMAND", "Run it for each alert, with the JSON on standard input.")
]
Prometheus = Annotated[
    list[str] | None, valued("HOST:PORT|FILE.prom", "Serve metrics, or keep them in a text file.")
]
Trackers = Annotated[
    list[str] | None, valued("TRACKER", "Log to tensorboard:DIR, wandb or mlflow.")
]
AutoProfile = Annotated[
    bool, typer.Option("--auto-profile", help="Profile a few steps when a rank computes slowly.")
]

T = TypeVar("T")


def reading(verb: Callable[..., None]) -> Callable[..., None]:
    """Shows a verb's first parameter, a Source, as PATH... and the flags that say how to read."""

    @functools.wraps(verb)
    def command(paths: list[Path], **given: Any) -> None:
        verb(Source(paths, **{name: given.pop(name) for name in READING}), **given)

    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [
        parameter("paths", annotation=Paths),
        *list(inspect.signature(verb, eval_str=True).parameters.values())[1:],
    ]
    for name, (kind, metavar, said) in READING.items():
        option = Annotated[kind | None, valued(metavar, said)]  # type: ignore[valid-type]
        parameters.append(parameter(name, default=None, annotation=option))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def typed(source: Source) -> list[str]:
    """The arguments that give this source again."""
    values = {"--" + name.replace("_", "-"): getattr(source, name) for name in READING}
    flags = [str(each) for pair in values.items() if pair[1] is not None for each in pair]
    return [*map(str, source.paths), *flags]


def parsed(parse: Callable[[str], T], text: str, option: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint=option) from error


def fail_above(when: str) -> Any:
    return valued("PERCENT", f"Exit with 1 if {when}.", parser=_percentage)


def _percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value <= 100:
        raise typer.BadParameter(f"{text!r} is not a percentage from 0 to 100")
    return value
