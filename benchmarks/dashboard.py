"""How quick the dashboard is, in a real browser, on synthetic traces of a large job."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import msgspec
from isal import igzip

from benchmarks import week
from testkit.browser import Tab, chromium, dashboard
from testkit.commands import cli
from testkit.simulated.programs import grid, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces

STEPS, RUNS = 40, 5
NAMES = ("addmm", "layer_norm", "gelu", "softmax", "bmm", "dropout")
PAGES = ("stragglers", "timeline", "communication", "hardware", "health", "whatif")


def write(folder, ranks, events):
    """Tensor x data parallel, on hosts of 8 with skewed clocks. Each phase is full of operators."""
    job = Simulation(ranks, STEPS, grid(8, ranks // 8, slow([ranks // 3], "forward", 12)), 0.02)
    written = 0
    for rank in range(ranks):
        skew = rank // 8 * 1_700_000
        found = traces.events_of(job, rank, metadata="seq", clock=lambda _, t, by=skew: t + by)
        coarse = ("forward_kernel", "backward_kernel", "optimizer_kernel")
        found = [each for each in found if each["name"] not in coarse]
        phases = [row for row in job.rows["phases"][rank] if row["name"] != "data"]
        gap = sum(row["end_ns"] - row["start_ns"] for row in phases) * 3 * ranks // events
        for row in phases:
            for at, start in enumerate(range(row["start_ns"] + skew, row["end_ns"] + skew, gap)):
                name, link = NAMES[at % len(NAMES)], {"correlation": 10**6 + len(found)}
                length = max(min(gap, row["end_ns"] + skew - start), 200)
                found += [
                    traces.event("cpu_op", f"aten::{name}", start, length // 2),
                    traces.event("cuda_runtime", "cudaLaunchKernel", start + 9, 9, **link),
                    traces.event(
                        "kernel", f"{name}_kernel", start + 99, length - 99, (0, 7), **link
                    ),
                ]
        header = {
            "schemaVersion": 1,
            "baseTimeNanoseconds": traces.BASE,
            "host_name": f"node{rank // 8}",
            "distributedInfo": {"rank": rank, "world_size": ranks},
        }
        text = msgspec.json.encode({**header, "traceEvents": found})
        (folder / f"rank{rank}.json.gz").write_bytes(igzip.compress(text, 1))
        written += len(found)
    print(f"{ranks} ranks, {written:,} events")


def visit(browser, folder):
    """Seconds for each action, with a new server and a browser that has cached nothing."""
    tab, taken, responses = Tab(browser), {}, []
    tab.page.on("response", responses.append)

    def timed(name, action):
        began = time.perf_counter()
        action()
        taken[name] = time.perf_counter() - began

    time.sleep(2)  # the new tab's process is still starting
    began = time.perf_counter()
    with dashboard(folder) as address:
        taken["command to address"] = time.perf_counter() - began
        timed("address to first view", lambda: tab.open(address))
        for page in PAGES:
            link = tab.page.locator(f"nav a[href$={page}]")
            timed(
                page, lambda link=link, page=page: (link.dispatch_event("click"), tab.drawn(page))
            )
        tab.open(address + "&page=timeline&start=0&end=3")
        for level in range(4):
            low, high = tab.plotted("timeline", "layout.xaxis.range")
            tab.drag("timeline", low + 0.4 * (high - low), low + 0.55 * (high - low), 30)
            name = f"zoom to {(high - low) * 150:.3g} ms"
            timed(name, lambda: tab.redrawn_by("timeline", tab.page.mouse.up))
            assert level != 1 or "GPU " in tab.plotted("timeline", "layout.yaxis.ticktext")
        sent = [(int(each.headers.get("content-length", 0)), each.url) for each in responses]
    assert not tab.problems, tab.problems
    tab.page.close()
    return taken, sent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse the traces here")
    parser.add_argument("--week", action="store_true", help="a week-long run in place of traces")
    parser.add_argument("--steps", type=int, default=3024, help="of that week")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        os.environ["TRACECORR_CACHE_DIR"], folder = str(root / "cache"), root / "traces"
        if options.week:
            week.measure(root, options.ranks, options.steps)
            return
        if not folder.exists():
            folder.mkdir(parents=True)
            write(folder, options.ranks, options.events)
        cli("analyze", folder, check=True)
        with chromium() as browser:
            visits = [visit(browser, folder) for _ in range(RUNS)]
    print("| action | median | slowest |\n|---|---|---|")
    for at, name in enumerate(visits[0][0]):
        seconds = [list(taken.values())[at] for taken, _ in visits]
        print(f"| {name} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s |")
    sent = visits[0][1]
    data = max(size for size, address in sent if "_dash-screen" in address)
    print(f"Largest response: {max(sent)[0] / 1e6:.2f} MB; largest with data: {data / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
