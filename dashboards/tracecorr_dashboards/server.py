"""Serves the app to whoever has its token. Loopback too is open to a machine's other users."""

from __future__ import annotations

import errno
import hashlib
import hmac
import ipaddress
import logging
import re
import secrets
import socket
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

import flask
import waitress

from tracecorr.errors import InputError
from tracecorr_dashboards.app import create
from tracecorr_dashboards.site import Site

DEFAULT_PORT = 8050
MAX_REQUEST_BYTES = 1 << 20
HEADERS = {
    # Nothing is loaded from elsewhere, whatever a trace holds. Plotly and Dash need the rest.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
REFUSAL = """\
This dashboard needs its token, which is new each time it starts.

Open the address that tracecorr printed after "Dashboard:", with its ?token=... part. Through a
tunnel or a proxy, add that part to the address that you use. A cookie then keeps the token, so
allow cookies, and load this page again.
"""

_ROUTE = re.compile(r"/(_dash-.*|assets/[^/]+|_favicon\.ico|)$")

Wsgi = Callable[[dict[str, Any], Any], Iterable[bytes]]


class Server:
    def __init__(self, site: Site, host: str, port: int | None) -> None:
        self._socket = _listen(host, port)
        address, self.port = self._socket.getsockname()[:2]
        bound = ipaddress.ip_address(address.partition("%")[0])
        self.is_local, self.token = bound.is_loopback, secrets.token_urlsafe(24)
        shown = f"[{address}]" if bound.version == 6 else address
        name = socket.gethostname() if bound.is_unspecified else shown
        self.url = f"http://{name}:{self.port}/?token={self.token}"
        self._app = create(site).server
        self._app.before_request_funcs.setdefault(None, []).insert(0, self._admit)
        self._app.after_request(self._finish)

    def run(self) -> None:
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page load always queues
        waitress.serve(
            _under_any_prefix(self._app),
            sockets=[self._socket],
            max_request_body_size=MAX_REQUEST_BYTES,
        )

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self.token.encode())

    def _cookie(self) -> str:
        """Its name. Browsers send a host's cookies to all its ports, and through tunnels every
        dashboard is on localhost. A restart keeps the name, so that cookies do not pile up."""
        place = socket.gethostname(), self.port, flask.request.headers.get("Host")
        return "tracecorr-" + hashlib.sha256(ascii(place).encode()).hexdigest()[:12]

    def _admit(self) -> flask.Response | None:
        request = flask.request
        offered = request.args.get("token", ""), *request.cookies.getlist(self._cookie())
        if any(map(self._is_token, offered)):
            return None
        return flask.Response(REFUSAL, 403, mimetype="text/plain")

    def _finish(self, response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        if self._is_token(flask.request.args.get("token", "")):
            # With no path it stays under a proxy's prefix, away from the hub's other users.
            response.set_cookie(
                self._cookie(), self.token, path=None, httponly=True, samesite="Lax"
            )
        return response


def _listen(host: str, port: int | None) -> socket.socket:
    try:
        wanted = DEFAULT_PORT if port is None else port
        found = socket.getaddrinfo(host.strip("[]"), wanted, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _listen(host, 0)
        raise InputError(f"cannot listen on {host}, port {wanted}: {error}") from error


def _under_any_prefix(app: Wsgi) -> Wsgi:
    """The page's links are relative, so a proxy may pass its prefix on or strip it."""

    def serve(environment: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path, query = environment["PATH_INFO"], environment.get("QUERY_STRING", "")
        if route := _ROUTE.search(path):
            return app({**environment, "PATH_INFO": route[0]}, respond)
        last = quote(path.rpartition("/")[2], encoding="latin-1")
        respond(
            "307 Temporary Redirect",
            [("Location", f"./{last}/?{query}" if query else f"./{last}/")],
        )
        return []

    return serve
