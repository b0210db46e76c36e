from __future__ import annotations

import json
import sys
from typing import Annotated

import typer

from tracecorr.cli import answer, options
from tracecorr.model.source import Source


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
            help="Exit with 1 if the findings together cost more of the training time than this.",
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
        job = report.job
        if job.lost_s is None or not job.training_s:
            print(f"tracecorr: --fail-above not judged: {report.verdict.summary}", file=sys.stderr)
        elif 100 * job.lost_s / job.training_s > fail_above:
            raise typer.Exit(1)
