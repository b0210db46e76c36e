"""`benchmarks.dashboard --week`: the first view and a refresh, of a synthetic week-long run."""

import resource
import shutil
import statistics
import time

import psutil

from testkit.browser import Tab, chromium, dashboard
from testkit.commands import cli
from testkit.simulated.large import Fault
from testkit.simulated.week import Week
from tracecorr.readers.source import Source
from tracecorr_collectors import records
from tracecorr_dashboards.following import Following
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.view import View

RUNS = 3


def measure(root, ranks, steps):
    folder = root / "week"
    if not folder.exists():
        folder.mkdir(parents=True)
        fault = Fault(ranks // 3, "data", 12, steps // 2, steps * 2 // 3)
        Week(8, ranks // 8, steps, [fault]).write(folder, leaking=[5])
    size = sum(each.stat().st_size for each in folder.iterdir())
    print(f"Synthetic: {ranks} ranks, {steps:,} steps in a week, {size / 1e6:,.0f} MB of logs")
    cli("analyze", folder, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"Making the summaries, unless they were kept: {used.ru_utime + used.ru_stime:.0f} CPU s")
    with chromium() as browser:
        visits = [visit(browser, folder) for _ in range(RUNS)]
    print("| action | median | slowest | the server's CPU time |\n|---|---|---|---|")
    for name in visits[0]:
        wall, cpu = zip(*(each[name] for each in visits), strict=True)
        times = statistics.median(wall), max(wall), statistics.median(cpu)
        print(f"| {name} | " + " | ".join(f"{each:.2f} s" for each in times) + " |")
    refreshes(folder, root / "growing", steps)


def visit(browser, folder):
    """With a new server, and a browser that has cached nothing."""
    tab, taken = Tab(browser), {}
    time.sleep(2)  # the new tab's process is still starting
    began = time.perf_counter()
    with dashboard(folder) as address:
        (server,) = (each for each in psutil.Process().children() if "dash" in each.cmdline())
        taken["command to address"] = time.perf_counter() - began, sum(server.cpu_times()[:4])
        actions = {
            "address to first view": lambda: tab.open(address),
            "life": lambda: tab.follow("Life", "life"),
            "a window's heat map": lambda: tab.follow("Stragglers", "stragglers"),
        }
        for name, action in actions.items():
            began, used = time.perf_counter(), sum(server.cpu_times()[:4])
            action()
            taken[name] = time.perf_counter() - began, sum(server.cpu_times()[:4]) - used
    assert not tab.problems, tab.problems
    tab.page.close()
    return taken


def refreshes(folder, growing, steps):
    """The logs are cut at the same place in an early window and in a late one, and gain a step."""
    shutil.rmtree(growing, ignore_errors=True)
    shutil.copytree(folder, growing, ignore=shutil.ignore_patterns("exit-*"))

    def cut_at(step):
        for log in folder.glob(f"*{records.LOG_SUFFIX}"):
            length = log.stat().st_size * step // steps // records.RECORD_SIZE * records.RECORD_SIZE
            (growing / log.name).write_bytes(log.read_bytes()[:length])

    windows = Following(Source([folder])).look().job.windows
    print("| steps so far | windows | CPU time of a refresh |\n|---|---|---|")
    for at in (3, len(windows) - 2):
        following, seconds = Following(Source([growing], may_fork=False)), []
        first = windows[at].start + len(windows[at]) * 3 // 4
        for step in range(first, first + RUNS + 1):
            cut_at(step)
            began = time.process_time()
            Live(following.look(), "week", None).build("overview", View())
            seconds.append(time.process_time() - began)
        print(f"| {step:,} | {at + 1} | {statistics.median(seconds[1:]):.2f} s |")
    shutil.rmtree(growing)
