"""Rank 1 is killed, and the others terminated and all reaped, before their agent has started."""

import os
import subprocess
import sys
from pathlib import Path

from tracecorr_collectors import settings

RANK = "import time, tracecorr; tracecorr.step(); print(flush=True); time.sleep(600)"

gate, python = Path(sys.argv[1], "gate"), Path(sys.argv[1], "python")
os.mkfifo(gate)
python.write_text(f'#!/bin/sh\nread line < "{gate}"\nexec "{sys.executable}" "$@"\n')
python.chmod(0o755)
environment = settings.inherited()._replace(python=str(python)).environment()
ranks = [
    subprocess.Popen(
        [sys.executable, "-c", RANK],
        env={**environment, "RANK": str(rank), "WORLD_SIZE": "3"},
        stdout=subprocess.PIPE,
    )
    for rank in range(3)
]
for rank in ranks:
    rank.stdout.readline()
ranks[1].kill()
ranks[1].wait()
for rank in ranks:
    rank.terminate()
    rank.wait()
gate.write_text("\n")
sys.exit(1)
