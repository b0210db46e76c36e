"""Reading profiler traces: tracecorr and HTA 0.5.0 side by side, as whole processes, cache cold.

    python -m benchmarks.traces FOLDER_OF_TRACES

Each tool is installed in an environment of its own. The large inputs are synthetic: the given
traces repeated end to end.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from isal import igzip

from benchmarks.measuring import measured
from testkit.paths import ROOT

HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""
# The limit for any reader in Python: inflate, and walk the JSON without keeping any of it.
BARE = """
import multiprocessing, pathlib, sys, msgspec
from isal import igzip
def walk(path):
    msgspec.json.decode(igzip.decompress(path.read_bytes()), type=msgspec.Raw)
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(walk, list(pathlib.Path(sys.argv[1]).glob("*.gz")), chunksize=1)
"""


def environment(folder, requirement):
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", requirement], check=True, capture_output=True)
    return folder / "bin"


def repeated(source, target, size):
    trace = json.load(igzip.open(source))
    events = trace.pop("traceEvents")
    spans = [event for event in events if event["ph"] == "X"]
    length = int(max(e["ts"] + e["dur"] for e in spans) - min(e["ts"] for e in spans)) + 5000
    steps = sum(e["name"].startswith("ProfilerStep") and "gpu" not in e["cat"] for e in spans)
    turns = -(-size // len(json.dumps(events)))

    def moved(event, turn):
        event = {**event, "ts": round(event["ts"] + turn * length, 3)}
        if event["name"].startswith("ProfilerStep#"):
            event["name"] = f"ProfilerStep#{int(event['name'][13:]) + turn * steps}"
        for key in {"correlation", "External id"}.intersection(event.get("args", ())):
            event["args"] = {**event["args"], key: event["args"][key] + turn * 10**6}
        return event

    # As in a real trace, all the operators come before all the kernels.
    host = [event for event in events if event.get("cat") in ("cpu_op", "user_annotation")]
    rest = [
        e for e in events if e.get("cat") not in ("cpu_op", "user_annotation") and e["ph"] != "M"
    ]
    with igzip.open(target, "wt") as file:
        file.write(json.dumps(trace, indent=1)[:-1] + ', "traceEvents": [\n')
        for part in (host, rest):
            for turn in range(turns):
                file.write(json.dumps([moved(event, turn) for event in part])[1:-1] + ",\n")
        file.write(json.dumps([event for event in events if event["ph"] == "M"])[1:] + "}")


def measure(command, cache):
    """Seconds, and the peak megabytes of its largest process."""
    seconds, peak, _ = measured(command, {**os.environ, "TRACECORR_CACHE_DIR": str(cache)})
    return seconds, peak / 1e6


def compare(name, folder, ours, hta, cache, turns):
    analyze = [ours / "tracecorr", "analyze", folder]
    commands = {"cold": analyze, "again": analyze, "bare": [ours / "python", "-c", BARE, folder]}
    if hta:
        commands["hta"] = [hta / "python", "-c", HTA, folder]
    results = {key: [] for key in commands}
    for _ in range(turns):
        shutil.rmtree(cache, ignore_errors=True)
        for key, command in commands.items():
            results[key].append(measure(command, cache))
    took = {key: statistics.median(s for s, _ in found) for key, found in results.items()}
    against = f"{took['hta']:.1f} s | {took['hta'] / took['cold']:.1f}x" if hta else "not run |"
    print(
        f"| {name} | {took['cold']:.2f} s | {against} | {took['cold'] / took['bare']:.1f}x | "
        f"{took['again']:.2f} s | {max(mb for _, mb in results['cold']):.0f} MB |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a folder of .json.gz traces, one a rank")
    parser.add_argument("--small-only", action="store_true")
    options = parser.parse_args()
    files = sorted(options.traces.glob("*.json.gz"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours = environment(scratch / "ours", ROOT)
        hta = environment(scratch / "hta", "HolisticTraceAnalysis==0.5.0")
        print("| input | tracecorr | HTA | faster by | over bare | again | largest process |")
        print("|---" * 7 + "|")
        time.sleep(5)  # for the installs' writes to settle
        compare(options.traces.name, options.traces, ours, hta, scratch / "cache", turns=7)
        if options.small_only:
            return
        for name, sources, size in (
            ("1 GB", files, 10**9),
            ("3 GB, one file", files[:1], 3 * 10**9),
        ):
            (scratch / name).mkdir()
            for at, file in enumerate(sources):
                repeated(file, scratch / name / f"rank{at}.json.gz", size // len(sources))
            compare(
                name, scratch / name, ours, len(sources) > 1 and hta, scratch / "cache", turns=1
            )


if __name__ == "__main__":
    main()
