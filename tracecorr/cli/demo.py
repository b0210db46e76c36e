from __future__ import annotations

import importlib.util
import sys
import time
from pathlib import Path

from tracecorr.cli import answer, wrapper
from tracecorr.readers.source import Source
from tracecorr_collectors import launch

PACKAGE = Path(__file__).parent.parent
SAMPLE = PACKAGE / "samples" / "ddp-slow-data"


def demo() -> None:
    """Train a small model on 4 ranks, one of them slow, and diagnose it."""
    folder = Path(wrapper.RUNS, f"demo-{time.strftime('%Y%m%d-%H%M%S')}")
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so this analyses a recorded sample of the demo job:")
        print("4 ranks, with a slow data loader planted on rank 2.\n")
        _report(Source([SAMPLE]), folder)
        return
    print("Training a small model on 4 CPU ranks, with a slow data loader planted on rank 2.")
    sys.stdout.flush()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "4"]
    rendezvous = ["--standalone", "--local-addr", "127.0.0.1"]
    job = str(PACKAGE / "samples" / "demo_job.py")
    with launch.Relay() as relay:
        outcome = wrapper.record([*torchrun, *rendezvous, job], folder, wrapper.new_name(), relay)
    if outcome.status:
        launch.exit_like(outcome.status)
    print()
    _report(Source([folder]), folder)


def _report(source: Source, folder: Path) -> None:
    site = answer.site(source)
    answer.show(site.analysis, source)
    answer.write_html(site, folder / "report.html", inputs=())
    print(f"Or open {folder / 'report.html'} in a browser.", flush=True)
