"""A rank with no torch that fills small segments: STEPS METRICS [WAIT_AT].

With WAIT_AT, it waits after that step until its log has dropped something.
"""

import glob
import random
import sys
import time

import tracecorr
from tracecorr_collectors import startup
from tracecorr_collectors.storage import layout

steps, metrics, *wait_at = map(int, sys.argv[1:])
layout.SEGMENT = layout.FRAME
for step in range(steps):
    with tracecorr.phase("forward"):
        tracecorr.log(**{f"metric{at}": random.random() for at in range(metrics)})
    tracecorr.step()
    heads = layout.parts(startup.annotations_api._loop.recorder.path) + "/*" + layout.HEAD_SUFFIX
    while [step] == wait_at and not glob.glob(heads):
        with tracecorr.phase("waiting"):
            time.sleep(0.1)
