"""Writes down all that tracecorr says of some inputs, so that two checkouts can be compared.

    python benchmarks/pins.py before sample_traces/*/ "$TRACECORR_CORPUS"/*/*
    git switch my-change
    python benchmarks/pins.py after sample_traces/*/ "$TRACECORR_CORPUS"/*/*
    diff -r before after

It uses only the public API and the command line, so it runs on any commit.
"""

import contextlib
import hashlib
import io
import json
import os
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

import tracecorr
from tracecorr.cli import app

MAX_ATTEMPTS = 8


def rounded(value):
    """Sums may be taken in another order."""
    if isinstance(value, dict):
        return {name: rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value


def digests(run):
    tables = {name: table for name, table in vars(run).items() if isinstance(table, pa.Table)}
    return {
        f"{name}.{column}": f"{len(table)} rows, {digest(table[column].to_pylist())}"
        for name, table in tables.items()
        for column in table.column_names
        if table[column].null_count < len(table)
    }


def digest(values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        app(list(map(str, arguments)), standalone_mode=False)
    return text.getvalue().splitlines()


def pin(path, attempt):
    run = tracecorr.load(path, attempt=attempt)
    report = tracecorr.analyze(run).to_dict()
    found = {"report": rounded(report), "tables": digests(run)}
    with contextlib.suppress(tracecorr.InputError):
        found["balanced"] = rounded(tracecorr.whatif(run, balance=True).to_dict())
    flags = [] if attempt is None else ["--attempt", attempt]
    return {**found, "terminal": printed("analyze", path, *flags)}


def pins(path):
    """The default attempt, and then each one if there are several."""
    found = []
    for attempt in (None, *range(MAX_ATTEMPTS)):
        try:
            found.append(pin(path, attempt))
        except tracecorr.InputError as error:
            return [*found, {"refused": str(error)}]
        if all(each["code"] != "other_attempts" for each in found[0]["report"]["warnings"]):
            break
    return found


if __name__ == "__main__":
    out, *paths = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRACECORR_CACHE_DIR=cache, COLUMNS="100")
        for path in paths:
            text = json.dumps(pins(path), indent=1, sort_keys=True).replace(cache, "CACHE")
            (out / f"{path.parent.name}-{path.name}.json").write_text(text + "\n")
