from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

import typer

from tracecorr.cli import answer, options
from tracecorr.readers.source import Source


class Format(enum.Enum):
    perfetto = "perfetto"
    speedscope = "speedscope"
    parquet = "parquet"
    csv = "csv"


@options.reading
def export(
    source: Source,
    to: Annotated[
        Format, typer.Option(help="One merged trace, the sampled stacks, or a file for each table.")
    ],
    output: Annotated[
        Path, options.valued("OUT", "The file, or the tables' folder.", "-o", "--output")
    ],
) -> None:
    """Write a job's aligned data for other tools."""
    run = answer.load(source)
    from tracecorr.analysis.attribution import Attribution
    from tracecorr.reports import exports, perfetto, speedscope

    if to is Format.perfetto:
        answer.refuse_input(output, source.paths)
        perfetto.write(Attribution(run), output)
    elif to is Format.speedscope:
        answer.refuse_input(output, source.paths)
        speedscope.write(run, output)
    else:
        for file in exports.files(output, to.value).values():
            answer.refuse_input(file, source.paths)
        exports.write(Attribution(run), output, to.value)
    print(f"Wrote {output}")
