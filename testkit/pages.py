"""The dashboard's pages of a Run in memory, as parts."""

from dash import dcc

from tracecorr_dashboards.grid import Grid
from tracecorr_dashboards.pages import communication, hardware, stragglers, timeline
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Graph, within

BUILDS = {
    each.__name__.rpartition(".")[2]: each.build
    for each in (stragglers, timeline, communication, hardware)
}


class Evidence(Site):
    """Only the pages that show a job's evidence."""

    def __init__(self, run):
        self.name, self.scene = "simulated", Scene(run)
        self.titles = {name: name.capitalize() for name in BUILDS}

    def build(self, page, view):
        return BUILDS[page](self.scene, view)

    def at(self, query):
        view = View.parse(query)
        return Built(self.build(view.page, view))


class Built:
    def __init__(self, parts):
        every = list(within(parts))
        self.text = "\n".join(each for each in every if isinstance(each, str))
        self.links = {each.children: each.href for each in every if isinstance(each, dcc.Link)}
        self.figures = {e.name: e.figure for e in every if isinstance(e, Graph)}
        self.grid = next((each for each in every if isinstance(each, Grid)), None)
