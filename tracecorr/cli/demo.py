from __future__ import annotations

import importlib.util
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tracecorr.cli import answer
from tracecorr.cli.run import RUNS, record
from tracecorr.model.source import Source
from tracecorr_collectors import launch

if TYPE_CHECKING:
    from tracecorr_dashboards.site import Site

PACKAGE = Path(__file__).parent.parent
SAMPLE = PACKAGE / "samples" / "ddp-slow-data"


def demo() -> None:
    """Train a small model on 4 ranks, one of them slow, and diagnose it."""
    folder = Path(RUNS, f"demo-{time.strftime('%Y%m%d-%H%M%S')}")
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so this analyses a recorded sample of the demo job:")
        print("4 ranks, with a slow data loader planted on rank 2.\n")
        site = answer.site(Source([SAMPLE]))
        answer.show(site.scene.run, site.scene.report, Source([SAMPLE]))
        _leave_report(site, folder)
        return
    print("Training a small model on 4 CPU ranks, with a slow data loader planted on rank 2.")
    sys.stdout.flush()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "4"]
    rendezvous = ["--standalone", "--local-addr", "127.0.0.1"]
    job = str(PACKAGE / "samples" / "demo_job.py")
    status = record([*torchrun, *rendezvous, job], folder, report_to_stderr=False)
    if not status:
        _leave_report(answer.site(Source([folder])), folder)
    launch.exit_like(status)


def _leave_report(site: Site, folder: Path) -> None:
    answer.write_html(site, folder / "report.html", inputs=())
    print(f"Or open {folder / 'report.html'} in a browser.", flush=True)
