"""A job that spends its time in known places. The argument says how its loader's workers start."""

import ctypes
import sys
import time

import torch


def python_for(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def brief_python():
    """Shorter than Python's switch interval, so a thread would never get the GIL in it."""
    python_for(0.002)


def sleeps():
    time.sleep(0.002)


def holds_the_gil():
    ctypes.PyDLL(None).usleep(2000)


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return décode()


def décode():
    time.sleep(0.05)
    return torch.ones(1)


if __name__ == "__main__":
    model, spent = torch.nn.Linear(1, 1), dict.fromkeys((brief_python, sleeps, holds_the_gil), 0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=sys.argv[1])
    for batch in loader:
        model(batch).backward()
        optimizer.step()
        for function in [*spent] * 25:
            began = time.perf_counter()
            function()
            spent[function] += time.perf_counter() - began
    print(*spent.values())
