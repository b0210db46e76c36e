"""Two ranks of a job that has a short timeout of its own, set in the way that HOW names.

own_timeout.py HOW SECONDS FAULT STORE   forks both ranks, or is the one that RANK names
"""

import datetime
import multiprocessing
import os
import sys
import time

import torch
import torch.distributed as dist

import tracecorr

HOW, SECONDS, FAULT = sys.argv[1], float(sys.argv[2]), sys.argv[3]
TIMEOUT = datetime.timedelta(seconds=SECONDS)


def stuck_here(seconds=600):
    time.sleep(seconds)


def main(rank):
    if FAULT == "late" and rank:
        stuck_here()
    timeout = TIMEOUT if HOW == "init" else None
    dist.init_process_group("gloo", sys.argv[4], timeout, world_size=2, rank=rank)
    group = dist.new_group(timeout=TIMEOUT) if HOW == "group" else None
    if HOW == "rank_0":
        dist.new_group([0], timeout=TIMEOUT)
    for step in range(4):
        if step == 1 and FAULT == "busy":
            stuck_here(0.8 * SECONDS)
        if step == 1 and FAULT == "hang" and rank:
            stuck_here()
        dist.all_reduce(torch.ones(1), group=group)
        tracecorr.step()
        if step == 0 and HOW == "lowered":
            dist.distributed_c10d._set_pg_timeout(TIMEOUT)
    dist.destroy_process_group()


if "RANK" in os.environ:
    main(int(os.environ["RANK"]))
else:
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    ranks = [multiprocessing.get_context("fork").Process(target=main, args=[r]) for r in (0, 1)]
    for each in ranks:
        each.start()
    ranks[0].join()
    ranks[1].join(0 if ranks[0].exitcode else None)
    ranks[1].terminate()
    sys.exit(ranks[0].exitcode)
