from __future__ import annotations

import contextlib
import gc
from dataclasses import replace
from typing import TYPE_CHECKING

from tracecorr.cli import answer, options
from tracecorr.readers.source import Source

if TYPE_CHECKING:
    from tracecorr_dashboards.site import Site


@options.reading
def dash(
    source: Source,
    host: options.Host = options.LOOPBACK,
    port: options.Port = None,
) -> None:
    """Serve the dashboard of a job, be it finished or running."""
    from tracecorr.readers.io.tails import Tails

    run = answer.load(source)
    source = replace(source, tails=Tails())
    from tracecorr import api
    from tracecorr_dashboards.live import Live

    serve(Live(run, answer.name(source.paths), lambda: api.load_source(source)), host, port)


def serve(site: Site, host: str, port: int | None) -> None:
    from tracecorr_dashboards.server import Server

    server = Server(site, host, port)
    gc.freeze()
    gc.enable()  # this process lasts
    print(f"Dashboard: {server.url}")
    if server.is_local:
        print(f"From another machine: ssh -L {server.port}:localhost:{server.port} THIS_HOST")
    print("Through a tunnel or a proxy, keep the ?token=... part of the address.")
    print("Ctrl-C ends it.", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
