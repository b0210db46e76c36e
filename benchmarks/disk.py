"""The bytes that a communication takes on disk in a real gloo job, and how fast they are read back.

Given run folders instead, it packs their logs' records in memory, and says what those would take.
With --limit, it trims a synthetic run instead, and gives what that costs and leaves.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from testkit.commands import record, torchrun
from testkit.simulated.large import Fault, Job
from testkit.writers.run_folder import sampled_run_folder
from testkit.writers.segments import segmented
from tracecorr.monitor.trimming import Trimmer
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.frames import decode
from tracecorr_collectors import records
from tracecorr_collectors.storage import frames, layout

RANKS, COLLECTIVES_A_STEP, READ_BYTES = 2, 100, 4 << 20


def train(steps):
    """A tiny DDP model, with blocking and asynchronous collectives in turn."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tensors = [torch.zeros(1 + at % 7) for at in range(COLLECTIVES_A_STEP - 1)]
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 16)).square().mean().backward()
        for at, tensor in enumerate(tensors):
            if at % 2:
                dist.all_reduce(tensor, async_op=True).wait()
            else:
                dist.broadcast(tensor, at // 2 % RANKS)
        optimizer.step()
    dist.destroy_process_group()


def on_disk(log):
    return sum(file.stat().st_size for file in (log, *stored.parts(log).glob("*")))


def describe(log):
    size, began = stored.size(log), time.process_time()
    chunks = [stored.read(log, at, at + READ_BYTES) for at in range(0, size, READ_BYTES)]
    read_s, content = time.process_time() - began, b"".join(chunks)
    pieces = [content[at : at + layout.FRAME] for at in range(0, size, layout.FRAME)]
    began = time.process_time()
    packed = [frames.encode(piece.ljust(layout.FRAME, b"\0")) for piece in pieces]
    for each in packed:  # as the packer checks its work
        frames.decode(each)
    pack_s, began = time.process_time() - began, time.process_time()
    for each in packed:
        decode(each)
    unpack_s = time.process_time() - began
    kinds = content[records.RECORD_SIZE - 1 :: records.RECORD_SIZE]
    kind = records.SAMPLE if log.name.startswith("agent") else records.ISSUE
    count, what = max(kinds.count(kind), 1), "samples" if kind == records.SAMPLE else "collectives"
    sizes = size, sum(len(each) + layout.SLOT.size for each in packed), on_disk(log)
    whole_mb = len(pieces) * layout.FRAME / 1e6
    print(
        f"| {log.name.split('-')[0]} | {count:,} {what} | "
        + " | ".join(f"{each / count:.1f}" for each in sizes)
        + f" | {whole_mb / pack_s:.0f} | {whole_mb / unpack_s:.0f} | {size / 1e6 / read_s:.0f} |"
    )


def trim(folder, steps):
    sampled_run_folder(Job(2, 2, 2, steps, [Fault(3, "forward", 12, steps // 4)]), folder)
    segmented(folder)
    trimmer = Trimmer(folder, 20 * 10**6)
    size, began = trimmer.used(), time.process_time()
    while trimmer.trim():
        pass
    spent_s, kept = time.process_time() - began, trimmer.open().first_kept_step
    (summary,) = folder.rglob("*" + stored.SUMMARY_SUFFIX)
    print(
        f"Synthetic, 8 ranks, not packed: {size / 1e6:.0f} MB became {trimmer.used() / 1e6:.0f} MB."
    )
    print(f"{kept:,} steps were summarised and dropped in {spent_s:.1f} CPU-seconds.")
    print(f"Their summary takes {summary.stat().st_size / 1e3:.0f} kB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the run in")
    parser.add_argument("--limit", action="store_true")
    options = parser.parse_args()
    if "RANK" in os.environ:
        sys.exit(train(options.steps))
    with tempfile.TemporaryDirectory() as scratch:
        if options.limit:
            sys.exit(trim(Path(scratch), options.steps))
        runs = options.runs or [options.keep or Path(scratch)]
        if not options.runs:
            job = torchrun(RANKS, "-m", "benchmarks.disk", "--steps", options.steps)
            record(runs[0], *job, flags=["--max-overhead", 100], report=False)
            (ended,) = runs[0].glob(records.EXIT_PREFIX + "*")
            print(f"`run` ended {time.time() - ended.stat().st_mtime:.2f} s after its job.\n")
        print("Bytes for each, and MB of records a CPU-second:\n")
        print("| log | holds | plain | packed | on disk | packing | unpacking | reading |")
        print("|---" * 8 + "|")
        for log in sorted(log for run in runs for log in run.glob("*" + records.LOG_SUFFIX)):
            describe(log)


if __name__ == "__main__":
    main()
