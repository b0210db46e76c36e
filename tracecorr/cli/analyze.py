from __future__ import annotations

import json
import sys
from typing import Annotated

import typer

from tracecorr.cli import answer, gate, options
from tracecorr.readers.source import Source


@options.reading
def analyze(
    source: Source,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    html: options.Html = None,
    fail_above: Annotated[
        float | None,
        typer.Option(
            parser=options.percentage,
            metavar="PERCENT",
            help="Exit with 1 if the job failed or hung, or findings cost more of its training.",
        ),
    ] = None,
) -> None:
    """Say who held a job up, why, and what it cost."""
    if html is None:
        run, report = answer.diagnose(source)
    else:
        site = answer.site(source)
        run, report = site.scene.run, site.scene.report
        answer.write_html(site, html, source.paths)
        print(f"tracecorr: wrote {html}", file=sys.stderr)
    if as_json:
        print(json.dumps(report.to_dict(), indent=2, allow_nan=False))
    else:
        answer.show(run, report, source)
    if fail_above is not None:
        gate.refuse_failures([(source.paths[0], run)])
        gate.judge_losses(report, fail_above)
