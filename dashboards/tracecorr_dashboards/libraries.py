"""Plotly and the grid. assets/follow.js loads them, as Dash would never try a second time."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import flask
from isal import igzip

_FILES = {
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "grid.js": ("dash_ag_grid", "dash_ag_grid.min.js"),
    "grid-community.js": ("dash_ag_grid", "async-community.js"),
}


def send(name: str) -> flask.Response:
    if name not in _FILES:
        flask.abort(404)
    headers = {"Content-Encoding": "gzip", "Cache-Control": "no-cache"}
    response = flask.Response(_packed(name), 200, headers, "text/javascript")
    response.add_etag()
    response.make_conditional(flask.request)
    return response


@cache
def _packed(name: str) -> bytes:
    package, file = _FILES[name]
    # Dash puts the scripts of a package that is imported before every first view.
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None, f"{package} is not installed"
    packed: bytes = igzip.compress((Path(spec.origin).parent / file).read_bytes(), 2, mtime=0)
    return packed
