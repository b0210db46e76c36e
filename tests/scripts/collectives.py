"""Every kind of communication, on three ranks from mp.spawn. Rank 1 is late for the last two."""

import sys
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=3)
    pair = dist.new_group([1, 2])
    one, three = torch.ones(2), torch.ones(6)
    dist.all_reduce(one)
    assert one.tolist() == [3, 3]
    dist.broadcast(one, src=2)
    dist.reduce(one, dst=1)
    dist.all_gather([one.clone() for _ in range(3)], one)
    dist.reduce_scatter_tensor(one, three)
    dist.all_to_all_single(three.clone(), three)
    dist.gather(one, [one.clone() for _ in range(3)] if rank == 0 else None)
    dist.scatter(one, [one.clone() for _ in range(3)] if rank == 0 else None)
    dist.monitored_barrier()
    dist.all_reduce(torch.ones(2, device="meta"))
    if rank:
        dist.broadcast(one, src=2, group=pair)
    if rank == 1:
        sends = [dist.isend(one, 2, group=pair, tag=tag) for tag in (5, 6)]
        for send in sends:
            send.wait()
    if rank == 2:
        dist.recv(one, 1, group=pair, tag=6)
        dist.recv(one, group=pair, tag=5)

    def reduced(tensor):
        return functional.all_reduce(tensor, "sum", dist.group.WORLD) + 1

    compiled = torch.compile(reduced, backend="aot_eager", fullgraph=True)
    assert compiled(torch.ones(5)).tolist() == [4] * 5
    dist.all_reduce(torch.ones(9), async_op=True).get_future().wait()
    dist.barrier()
    time.sleep(0.3 * (rank == 1))
    work = dist.all_reduce(torch.ones(7), async_op=True)
    time.sleep(0.6)
    work.wait()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1],), nprocs=3)
