"""A small TOML file that stands in for the flags about prices and links."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from tracecorr.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

KEYS = ("gpu_price", "egress_price", "bandwidth", "latency")
MAX_BYTES = 1 << 16

File = Annotated[
    Path | None,
    typer.Option("--prices", metavar="FILE", help=f"TOML with any of {', '.join(KEYS)}."),
]


def read(path: Path | None) -> dict[str, list[str]]:
    """Each key's values, as they would be typed after its flag."""
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: it is too large for a file of prices")
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        given = tomllib.loads(content.decode("utf-16" if wide else "utf-8-sig", "replace"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path}: {error}. Lines look like bandwidth = "10Gbit"') from error
    from tracecorr.text import units

    found = {}
    for key, value in given.items():
        name = key.replace("-", "_").lower()
        if name not in KEYS:
            raise InputError(f"{path}: {key!r} is none of {', '.join(KEYS)}")
        found[name] = [str(each) for each in (value if isinstance(value, list) else [value])]
        check = {"bandwidth": units.bandwidth, "latency": units.latency}.get(name, units.price)
        try:
            list(map(check, found[name]))
        except InputError as error:
            raise InputError(f"{path}: {key}: {error}") from error
    return found
