from __future__ import annotations

import contextlib
import gc
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tracecorr.cli import answer, options, watch
from tracecorr.readers.source import Source

if TYPE_CHECKING:
    from tracecorr_dashboards.site import Site


@options.reading
def dash(source: Source, host: options.Host = options.LOOPBACK, port: options.Port = None) -> None:
    """Serve the dashboard of a job, be it finished or running."""
    deadline = time.monotonic() + watch.START_S
    while any(map(_is_unmade, source.paths)) and time.monotonic() < deadline:
        time.sleep(0.1)
    serve(answer.site(source, follows=True), host, port)


def _is_unmade(path: Path) -> bool:
    """As a run folder is, a moment before its job begins."""
    return not os.path.exists(path) or (os.path.isdir(path) and not any(path.glob("[!.]*")))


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
