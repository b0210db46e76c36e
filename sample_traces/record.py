"""Records the samples again: `python sample_traces/record.py [NAME...]`. All are real gloo jobs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = {
    "ddp-slow-data": "sample_traces/demo_job.py",
    "ddp-healthy": "examples/train.py",
    "ddp-slow-backward": "examples/train.py --slow 1:backward:10",
    "fsdp-slow-forward": "examples/train.py --layout fsdp --steps 25 --slow 3:forward:25",
    "ddp-uneven-lengths": "examples/train.py --steps 25 --length 32 --length-sigma 0.5",
    "grid-periodic-gc": "examples/train.py --layout grid --steps 25 --slow 1:gc:40:4:25:5",
    "pipeline-heavy-stage": "examples/train.py --layout pipeline --stages 2 --steps 20 "
    "--slow 1:forward:10 --slow 3:forward:10 --slow 1:backward:20 --slow 3:backward:20",
}


def main() -> None:
    # A short environment and bare command names keep the recording machine out of the samples.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    environment = {"PATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for name in sys.argv[1:] or SAMPLES:
        folder = f"sample_traces/{name}"
        shutil.rmtree(ROOT / folder, ignore_errors=True)
        command = f"tracecorr run -o {folder} -- torchrun --nproc-per-node 4 {SAMPLES[name]}"
        subprocess.run(command.split(), cwd=ROOT, env=environment, check=True)


if __name__ == "__main__":
    main()
