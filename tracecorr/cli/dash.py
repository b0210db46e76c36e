from __future__ import annotations

import contextlib
import gc
from typing import TYPE_CHECKING

from tracecorr.cli import answer, options
from tracecorr.readers.source import Source

if TYPE_CHECKING:
    from tracecorr_dashboards.site import Site


@options.reading
def dash(source: Source, host: options.Host = options.LOOPBACK, port: options.Port = None) -> None:
    """Serve the dashboard of a job, be it finished or running."""
    serve(answer.site(source), host, port)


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
