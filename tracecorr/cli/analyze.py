from __future__ import annotations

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
        options.fail_above("the job failed or hung, or findings cost more of its training"),
    ] = None,
) -> None:
    """Say who held a job up, why, and what it cost."""
    if html is None:
        analysis = answer.diagnose(source)
    else:
        site = answer.site(source)
        analysis = site.analysis
        answer.write_html(site, html, source.paths)
        print(f"tracecorr: wrote {html}", file=sys.stderr)
    if as_json:
        answer.print_json(analysis.report)
    else:
        answer.show(analysis, source)
    if fail_above is not None:
        gate.refuse_failures([(source.paths[0], analysis.failure)])
        gate.judge_losses(analysis.report, fail_above)
