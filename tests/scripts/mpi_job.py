"""An mpi4py program with no torch and no optimizer: rank 2 computes longer in each iteration."""

import pickle
import random
import sys
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def stencil():
    ring = world.Create_cart([size], periods=[True])
    left, right = ring.Shift(0, 1)
    field, halo = np.full(64, float(rank)), np.empty(64)
    world.bcast({"settings": 1})
    for _ in range(30):
        time.sleep(0.02 + 0.02 * (rank == 2))
        MPI.Request.Waitall([ring.Irecv(halo, left), ring.Isend(field, right)])
        assert halo[0] == left
        assert world.allreduce(1) == size
    world.gather(rank)


def irregular():
    choose = random.Random(0)
    for _ in range(30):
        time.sleep(0.005 + 0.02 * (rank == 2))
        choose.choice([world.Barrier, lambda: world.allreduce(1), lambda: world.allgather(1)])()


def every_form():
    assert isinstance(world, MPI.Intracomm)
    assert isinstance(MPI.REQUEST_NULL, MPI.Request)
    assert pickle.loads(pickle.dumps(world)) == world
    one, many = np.ones(2), np.ones(2 * size)
    world.Allreduce(MPI.IN_PLACE, [one, MPI.DOUBLE])
    assert one[0] == size
    world.Bcast(one, 1)
    assert world.reduce(1, MPI.SUM, 2) == (size if rank == 2 else None)
    world.Allgather(sendbuf=one, recvbuf=many)
    assert world.scatter(list(range(size)), root=3) == rank
    world.Ialltoall(many.copy(), many).Wait()
    request = world.Ibarrier()
    while not request.Test():
        time.sleep(0.001)
    assert world.scan(1) == rank + 1

    pair = world.Split(rank // 2, -rank)
    copy = pair.Dup()
    assert not pickle.loads(pickle.dumps(world.Split(MPI.UNDEFINED)))
    assert issubclass(MPI.Prequest, MPI.Request)
    world.free()
    pair.Barrier()
    assert copy.sendrecv(rank, 1 - copy.rank, 4) == rank ^ 1
    copy.Free()
    world.Send(one, MPI.PROC_NULL)
    if rank:
        world.isend(rank, 0, tag=rank).wait()
        world.Send(one, 0, 9)
    else:
        assert sorted(MPI.Request.waitall([world.irecv(tag=n) for n in (1, 2, 3)])) == [1, 2, 3]
        status = MPI.Status()
        world.Recv(one, status=status)
        assert status.tag == 9
        requests = [world.Irecv(np.empty(2)) for _ in range(2)]
        MPI.Request.Waitany(requests)
        MPI.Request.Waitsome(requests)


def polling():
    for step in range(20):
        time.sleep(0.02 + 0.02 * (rank == 2))
        if step % 2:
            request = world.Ibarrier()
            while not request.Test():
                time.sleep(0.0005)
        elif rank:
            world.send(step, 0)
        else:
            for source in range(1, size):
                while not world.iprobe(source):
                    time.sleep(0.0005)
                world.recv(source=source)
        world.Barrier()


def persistent():
    request = world.Send_init(np.ones(1), MPI.PROC_NULL)
    request.Start()
    MPI.Request.Waitall([request])
    request.Free()
    stencil()


def one_sided():
    window = MPI.Win.Allocate(8, comm=world)
    assert isinstance(MPI.WIN_NULL, MPI.Win)
    window.Fence()
    window.Free()
    stencil()


def intercommunicator():
    world.Split(rank % 2).Create_intercomm(0, world, 1 - rank % 2).Barrier()
    stencil()


def with_torch():
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model.register_forward_hook(lambda *_: time.sleep(0.02 + 0.02 * (rank == 1)))
    for _ in range(20):
        model(torch.ones(2, 4)).sum().backward()
        world.Allreduce(MPI.IN_PLACE, model.weight.grad.numpy())
        optimizer.step()


globals()[sys.argv[1]]()
