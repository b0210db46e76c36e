"""Each page turns a scene and a view into parts, for the app and the HTML report alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tracecorr.monitor.present import Present
from tracecorr_dashboards.long_run import LongRun
from tracecorr_dashboards.pages import (
    buckets,
    communication,
    flames,
    hardware,
    health,
    life,
    overview,
    regions,
    stragglers,
    timeline,
    whatif,
)
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part


class Page(NamedTuple):
    title: str
    build: Callable[[Scene, View], list[Part]]
    # For one that is about all of a long run. The others show a window of it.
    of_long_run: Callable[[LongRun, Present, View], list[Part]] | None = None


PAGES = {
    "overview": Page("Overview", overview.build, overview.of_long_run),
    "life": Page("Life", life.build, life.of_long_run),
    "stragglers": Page("Stragglers", stragglers.build),
    "code": Page("Code", flames.build),
    "timeline": Page("Timeline", timeline.build),
    "communication": Page("Communication", communication.build),
    "hardware": Page("Hardware", hardware.build),
    "health": Page("Hangs & data", health.build),
    "whatif": Page("What if", whatif.build),
    "regions": Page("Regions", regions.build),
    "buckets": Page("Padding", buckets.build),
}
