"""Arguments that several verbs take."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from tracecorr.model import wording
from tracecorr.model.errors import InputError

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="The files and folders of one job.")
]
Attempt = Annotated[
    int | None,
    typer.Option(metavar="N", help="Which attempt, from 0. Default: the last that trained."),
]


LOOPBACK = "127.0.0.1"
Host = Annotated[
    str, typer.Option(metavar="H", help="Where to listen. Beyond loopback, a token is needed.")
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="Default: 8050, or any if that is taken."),
]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write a self-contained HTML report.")
]

T = TypeVar("T")


def parsed(parse: Callable[[str], T], text: str, option: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint=option) from error


def ranks(text: str, option: str) -> list[int]:
    return parsed(wording.parse_ranks, text, option)


def percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value <= 100:
        raise typer.BadParameter(f"{text!r} is not a percentage from 0 to 100")
    return value
