"""A small TOML file that stands in for the flags about prices and links."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from tracecorr.cli.options import valued
from tracecorr.errors import InputError
from tracecorr.text import units

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

KEYS = ("gpu_price", "egress_price", "bandwidth", "latency")
MAX_BYTES = 1 << 16

File = Annotated[Path | None, valued("FILE", f"TOML with any of {', '.join(KEYS)}.", "--prices")]


def read(path: Path | None) -> dict[str, list[str]]:
    """Each key's values, as they would be typed after its flag."""
    if path is None:
        return {}
    from tracecorr.readers.io import decoding

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: it is too large for a file of prices")
        given = tomllib.loads("".join(decoding.as_text([content])))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path}: {error}. Lines look like bandwidth = "10Gbit"') from error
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
