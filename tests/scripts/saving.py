"""A rank that falls silent after two steps, and writes in the way that HOW names.

saving.py HOW FILE
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import tracecorr

SECONDS = 5
how, path = sys.argv[1:]


def dribble(file, size):
    for _ in range(SECONDS * 10):
        file.write(bytes(size))
        file.flush()
        time.sleep(0.1)


class SlowDisk:
    def __init__(self, file):
        self._file, self.flush = file, file.flush

    def write(self, data):
        time.sleep(0.1)
        return self._file.write(data)


def chatter(say):
    for _ in range(600):
        say("still waiting")
        time.sleep(0.05)


def save_and_leave(*_):
    with open(path, "wb") as file:
        for _ in range(3):
            dribble(file, 1 << 16)
        file.write(b"end")
    os._exit(0)


if how == "torch":
    import torch
for _ in range(2):
    tracecorr.step()
if how == "torch":
    with open(path, "wb", 0) as file:
        torch.save([torch.ones(8) for _ in range(10)], SlowDisk(file))
elif how == "one_call":
    os.mkfifo(path)
    # By a process that is no child of ours.
    drain = 'while [ "$(head -c 4096 | wc -c)" != 0 ]; do sleep 0.1; done <"$0" &'
    subprocess.run(["sh", "-c", drain, path], check=True)
    with open(path, "wb", 0) as file:
        file.write(bytes((1 << 16) + SECONDS * 10 * 4096))
elif how == "own_format":
    with open(path, "wb") as file:
        dribble(file, 100)
elif how == "thread":
    with open(path, "ab") as file:
        writer = threading.Thread(target=dribble, args=[file, 1 << 16])
        writer.start()
        writer.join()
elif how == "child":
    copy = f'for _ in $(seq {SECONDS * 10}); do head -c 65536 /dev/zero; sleep 0.1; done >"$0"'
    subprocess.run(["sh", "-c", copy, path], check=True)
elif how in ("serialising", "stuck_in_checkpoint"):
    with tracecorr.phase("checkpoint"):
        with tracecorr.phase("checkpoint"):  # as torch.save makes
            pass
        time.sleep(2 * SECONDS if how == "serialising" else 60)
elif how == "on_sigterm":
    signal.signal(signal.SIGTERM, save_and_leave)
    time.sleep(60)
elif how == "rewriting":
    threading.Thread(target=chatter, args=[Path(path).write_text]).start()
    time.sleep(30)
elif how == "logging":
    logging.basicConfig(filename=path)
    with open(path + ".heartbeat", "w", 1) as beats:
        beat = threading.Thread(target=chatter, args=[lambda text: print(text, file=beats)])
        beat.start()
        chatter(lambda text: (logging.error(text), print(text, file=sys.stderr)))
tracecorr.step()
