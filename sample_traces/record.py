"""Records the samples again: `python sample_traces/record.py [NAME...]`. It needs Linux."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tracecorr_collectors.records import RECORD_SIZE

ROOT = Path(__file__).resolve().parent.parent
TORCHRUN = "python -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 4"
SAMPLES = {
    "ddp-slow-data": "sample_traces/demo_job.py",
    "ddp-healthy": "examples/train.py",
    "ddp-slow-backward": "examples/train.py --slow 1:backward:10",
    "fsdp-slow-forward": "examples/train.py --layout fsdp --steps 25 --slow 3:forward:25",
    "ddp-uneven-lengths": "examples/train.py --steps 25 --length 32 --length-sigma 0.5",
    "grid-periodic-gc": "examples/train.py --layout grid --steps 25 --slow 1:gc:40:4:25:5",
    "pipeline-heavy-stage": "examples/train.py --layout pipeline --stages 2 --steps 20 "
    "--slow 1:forward:10 --slow 3:forward:10 --slow 1:backward:20 --slow 3:backward:20",
    "ddp-padded-batches": "sample_traces/padded_job.py",
    "ddp-slow-logging": "examples/histograms.py",
    "ddp-stuck-loader": "examples/train.py --slow 2:data:600000:20:21",
    "simulated-slow-gpu": "testkit/programs/gpu/layout_job.py fsdp2 --steps 24 --since 8 "
    "--slow-gpu 1.5",
}
OPTIONS = {"ddp-stuck-loader": "--hang-timeout 5 --kill-on-hang"}


def record(name: str) -> None:
    folder, simulated = f"sample_traces/{name}", name.startswith("simulated")
    shutil.rmtree(ROOT / folder, ignore_errors=True)
    venv = ROOT / ".venv-cuda" if simulated else sys.prefix
    neutral = ["unshare", "--map-root-user", "--mount", "--uts", "sample_traces/neutral.sh", venv]
    job = f"{'tests/standin_gpu/run /opt/venv ' if simulated else ''}{TORCHRUN} {SAMPLES[name]}"
    run = f"-m tracecorr run -o {folder} {OPTIONS.get(name, '')} -- {job}"
    environment = {"PATH": os.defpath, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*neutral, sys.executable, *run.split()]
    subprocess.run(command, cwd=ROOT, env=environment, check=name not in OPTIONS)
    for mark in (ROOT / folder).glob(".*"):
        mark.unlink()
    for log in (ROOT / folder).glob("*.tclog"):  # a killed rank leaves room that it never used
        used = len(log.read_bytes().rstrip(b"\0"))
        os.truncate(log, used + -used % RECORD_SIZE)
    if simulated:
        (manifest,) = (ROOT / folder).glob("manifest-*.json")
        labelled = json.loads(manifest.read_text()) | {"simulated": "it ran on a stand-in for GPUs"}
        manifest.write_text(json.dumps(labelled, indent=2))


if __name__ == "__main__":
    for each in sys.argv[1:] or SAMPLES:
        record(each)
