"""The dashboard says only what it knows of a real job, from before its first rank to its end."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
from plotly.io.json import to_json_plotly

import tracecorr
from testkit.browser import Tunnel, dashboard
from testkit.commands import TRACECORR, environment, eventually, torchrun
from testkit.paths import PROGRAMS
from testkit.real import hosts
from tracecorr.readers.source import Source
from tracecorr_dashboards.following import Following
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.view import View

PATIENCE_S = 60
# A change of pace shows only after this many steps at the usual one.
USUAL_STEPS = 60


def wrapper(orders, job):
    """Its job begins once `go` is there."""
    waits = f"until [ -e {orders / 'go'} ]; do sleep 0.1; done; {job}"
    flags = "--no-report", "--on-finding", "true"
    return list(
        map(str, [*TRACECORR, "run", "-o", orders / "run", *flags, "--", "sh", "-c", waits])
    )


@contextlib.contextmanager
def started(commands, **env):
    options = {"env": environment(**env), "start_new_session": True}
    wrappers = [subprocess.Popen(each, **options) for each in commands]
    try:
        yield wrappers
    finally:
        for each in (each for each in wrappers if each.poll() is None):
            os.killpg(each.pid, signal.SIGTERM)
            each.wait(PATIENCE_S)


class Screen:
    """It notes every text that it has shown."""

    def __init__(self, tab, address):
        self.tab, self.texts = tab, []
        self.tab.open(address)

    def shows(self, pattern, part="main"):
        def found():
            self.tab.page.wait_for_timeout(200)
            self.texts.append(" ".join(self.tab.page.locator(part).all_inner_texts()))
            return re.search(pattern, self.texts[-1], re.DOTALL)

        try:
            eventually(found, PATIENCE_S)
        except AssertionError:
            pytest.fail(f"{pattern!r} never showed in {self.texts[-1]!r}")
        return self.texts[-1]

    def badge(self, status):
        self.shows(f"^{status}$", ".badge")


def starts(screen, orders):
    screen.badge("starting")
    screen.shows("The job is starting")
    (orders / "go").touch()
    screen.badge("live")
    screen.shows(r"\d\d\nsteps")


def stands_still(screen, orders, where):
    (orders / "block-1").touch()
    since = time.monotonic()
    said = screen.shows(rf"^No step has ended for.*Rank 1 on {where}.*steered\.py:\d+")
    assert float(re.search(r"ended for ([\d.]+) s", said)[1]) <= time.monotonic() - since + 1
    assert re.search(r"Rank 0 on .*all_reduce", said, re.DOTALL)
    # Rank 0 is in a collective that rank 1 has yet to reach.
    run = tracecorr.load(orders / "run")
    assert run.communications["matched"].to_pylist().count(False) == 1
    assert "unmatched_collectives" not in [each.code for each in run.warnings]
    screen.tab.follow("Hangs & data", "health")
    assert "overdue" not in screen.shows("^No step has ended for")
    (orders / "block-1").unlink()
    screen.shows("No step is overdue")
    assert not any("lack a partner" in each for each in screen.texts)


def restarts(screen, orders):
    """Rank 1 raises, and the next attempt is held until the crash has been seen."""
    (orders / "hold").touch()
    (orders / "raise-1").touch()
    screen.badge("restarting")
    screen.shows("Rank 1 died first")
    folds = screen.tab.page.locator("summary").all_inner_texts()
    assert [each for each in folds if "culprit" in each] == folds[:1] == ["rank 1, the culprit"]
    (orders / "hold").unlink()
    screen.badge("live")


def keeps_what_the_user_does(tab):
    tab.follow("Regions", "regions")
    names, zoomed = tab.hide_a_series("sweep"), tab.zoom("sweep")
    tab.page.click("input[name=latency]")
    tab.page.keyboard.type("20")
    tab.refreshed()
    assert (tab.hidden("sweep"), tab.plotted("sweep", "layout.xaxis.range")) == (names, zoomed)
    tab.page.keyboard.type("ms\n")
    tab.page.get_by_text("20.0 ms of latency").wait_for()


def outlasts_a_drop(screen, tunnel):
    tab = screen.tab
    assert not tab.problems
    tunnel.close()
    first = screen.shows(r"^not updated for \d+ s$", ".badge")
    screen.shows(f"^(?!{first})not updated", ".badge")
    screen.shows("does not answer", "#outage")
    tab.page.get_by_role("link", name="What if").click()
    tunnel.open()
    tab.drawn("whatif")
    screen.badge("live")
    screen.shows("^$", "#outage")
    tab.expect_problems("net::ERR_")


def test_under_torchrun(tab, tmp_path):
    job = torchrun(2, "--max-restarts", 1, PROGRAMS / "steered.py", tmp_path)
    with (
        started([wrapper(tmp_path, f"exec {shlex.join(map(str, job))}")]) as (launcher,),
        dashboard(tmp_path / "run") as address,
        contextlib.closing(Tunnel(address)) as tunnel,
    ):
        screen = Screen(tab, tunnel.address)
        starts(screen, tmp_path)
        eventually(lambda: int(re.search(r"(\d+)\nsteps", screen.shows("steps"))[1]) > USUAL_STEPS)
        (tmp_path / "slow-0").touch()
        screen.shows(r"1 open, 0 past.*open\t.*Rank 0 spends", "#alerts")
        stands_still(screen, tmp_path, "")
        restarts(screen, tmp_path)

        screen.tab.follow("Life", "life")
        assert "restart" in screen.shows("restart", "#graph-life").split("\n")
        screen.tab.follow("Overview", "overview")
        screen.shows(r"past\t[^\n]*crash\tRank 1 died first", "#alerts")
        screen.shows("^Rank 0 spends", ".verdict h2")
        keeps_what_the_user_does(tab)
        outlasts_a_drop(screen, tunnel)
        os.killpg(launcher.pid, signal.SIGINT)
        screen.badge("stopped")
        launcher.wait(PATIENCE_S)
        screen.tab.follow("Hangs & data", "health")
        assert not re.search("culprit|at fault", screen.shows("The job was told to stop"))
        tab.page.goto("about:blank")

    # One that starts later has the alerts too.
    late = Live(Following(Source([tmp_path / "run"], may_fork=False)).look(), "run", None)
    assert "Rank 1 died first" in to_json_plotly(late.build("overview", View()))


@pytest.mark.skipif(bool(hosts.unavailable(())), reason=str(hosts.unavailable(())))
def test_across_two_hosts(tab, tmp_path):
    def job(at):
        place = f"RANK={at} WORLD_SIZE=2 MASTER_ADDR={hosts.MASTER}"
        script = f"{sys.executable} {PROGRAMS / 'steered.py'} {tmp_path}"
        return " || ".join(f"{place} MASTER_PORT={29500 + n} {script}" for n in range(2))

    with hosts.Hosts(2) as cluster:
        commands = [cluster.on(at, *wrapper(tmp_path, job(at)), own_clock=False) for at in (0, 1)]
        with started(commands, GLOO_SOCKET_IFNAME="eth0"), dashboard(tmp_path / "run") as address:
            screen = Screen(tab, address)
            starts(screen, tmp_path)
            keeps_what_the_user_does(tab)
            tab.follow("Overview", "overview")
            stands_still(screen, tmp_path, "host1")
            restarts(screen, tmp_path)
            (tmp_path / "stop").touch()
            screen.badge("completed")
            screen.tab.follow("Overview", "overview")
            screen.shows(r"0 open.*crash\tRank 1 died first", "#alerts")
            tab.page.goto("about:blank")
