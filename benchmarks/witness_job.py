"""A mostly sleeping DDP job that keeps its own account of how far it got: FOLDER STEPS PERIOD_S.

Each rank appends lines to FOLDER/RANK.txt, one system call each, so that they survive SIGKILL:
`pid`, `imported`, `joined`, how many `steps` and `calls` have returned, and at last `weights`.
"""

import hashlib
import os
import sys
import time

# DDP's bucket, a blocking and an asynchronous all-reduce, a broadcast, and a send or receive.
COLLECTIVES_A_STEP = 5
# No collective of DDP's own has this size, which tells the script's calls from them.
CALL_BYTES = 28
BATCH, WIDTH, STEPS_AN_EPOCH = 8, 16, 100


def train(say, steps, period_s):
    import torch
    import torch.distributed as dist

    say("imported", 1)
    dist.init_process_group("gloo")
    say("joined", 1)
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    loader = torch.utils.data.DataLoader(torch.randn(BATCH * STEPS_AN_EPOCH, WIDTH), BATCH)
    batches = (batch for _ in range(steps) for batch in loader)
    due, calls = time.monotonic(), 0
    for step, batch in zip(range(steps), batches, strict=False):
        due = max(due + period_s, time.monotonic())
        time.sleep(max(due - time.monotonic(), 0))
        optimizer.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        shared = loss.detach().repeat(CALL_BYTES // loss.nbytes)
        for call in (
            dist.all_reduce,
            lambda tensor: dist.all_reduce(tensor, async_op=True).wait(),
            lambda tensor: dist.broadcast(tensor, 0),
            lambda tensor: dist.recv(tensor, 0) if rank else dist.send(tensor, 1),
        ):
            call(shared)
            calls += 1
            say("calls", calls)
        optimizer.step()
        say("steps", step + 1)
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    say("weights", hashlib.sha256(weights.numpy().tobytes()).hexdigest())
    dist.destroy_process_group()


def main(folder, steps, period_s):
    path = os.path.join(folder, os.environ["RANK"] + ".txt")
    witness = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def say(key, value):
        os.write(witness, f"{key} {value}\n".encode())

    say("pid", os.getpid())
    train(say, int(steps), float(period_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
