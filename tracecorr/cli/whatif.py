from __future__ import annotations

import sys
from typing import Annotated, Any

import typer

from tracecorr.cli import answer, options, prices
from tracecorr.cli.options import valued
from tracecorr.errors import InputError
from tracecorr.readers.source import Source
from tracecorr.text import units, wording


@options.reading
def whatif(
    source: Source,
    fix_rank: Annotated[
        list[str] | None, valued("R", "Make ranks as quick as their peers: 2, 0-3 or 1,5.")
    ] = None,
    balance: Annotated[
        bool, typer.Option("--balance", help="Even out all work over ranks, stages and steps.")
    ] = False,
    bandwidth: Annotated[
        str | None, valued("RATE", "Between hosts or regions, such as 10Gbit or 1.2GB/s.")
    ] = None,
    latency: Annotated[str | None, valued("TIME", "One way between them, such as 20ms.")] = None,
    regions: Annotated[str | None, valued("RANKS", "Such as 0-3,4-7 or 0,2/1,3.")] = None,
    gpu_price: Annotated[str | None, valued("PRICE", "Of one GPU for an hour.")] = None,
    egress_price: Annotated[str | None, valued("PRICE", "Of a GB between regions.")] = None,
    file: prices.File = None,
    buckets: Annotated[int | None, valued("N", "Batch by length, in up to N buckets.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the prediction as JSON.")] = False,
) -> None:
    """Replay a job with a change, and predict its step time."""
    named = (options.parsed(wording.parse_ranks, text, "--fix-rank") for text in fix_rank or [])
    ranks = {rank for each in named for rank in each}
    links: dict[str, Any] = {}
    filed = prices.read(file)
    for name, text, parse in (
        ("bandwidth", bandwidth, units.bandwidth),
        ("latency", latency, units.latency),
        ("regions", regions, units.regions),
        ("gpu_price", gpu_price, units.price),
        ("egress_price", egress_price, units.price),
    ):
        texts = filed.get(name, []) if text is None else [text]
        if len(texts) > 1:
            raise InputError(f"{file}: {name} has several values, and whatif takes one")
        if texts:
            links[name] = options.parsed(parse, texts[0], "--" + name.replace("_", "-"))
    if not (ranks or balance or links) and buckets is None:
        raise typer.BadParameter(
            "say what to change: --fix-rank, --balance, --bandwidth, --latency or --buckets"
        )
    with answer.reading(source) as shown:
        from tracecorr import api
        from tracecorr.loading import LEFT_OUT, Opened
        from tracecorr.model.report import Prediction
        from tracecorr.monitor import replaying, windows

        def predict(opened: Opened) -> Prediction:
            if not links and buckets is None and (steps := windows.plan(opened)):
                found = replaying.predicted(opened, steps, ranks, balance)
            else:
                run = opened.load()
                found = api.whatif(run, fix_ranks=ranks, balance=balance, buckets=buckets, **links)
            for warning in opened.dropped(LEFT_OUT):
                print(f"tracecorr: {warning.message}", file=sys.stderr)
            return found

        prediction = windows.planned(shown)[0].despite_drops(predict)
    from tracecorr.reports.terminal_studies import print_prediction

    if as_json:
        answer.print_json(prediction)
        return
    change = "all work balanced" if balance else f"{wording.numbered('rank', ranks)} fixed"
    change = change if buckets is None else wording.count(buckets, "bucket")
    print_prediction(answer.console(), prediction, change)
