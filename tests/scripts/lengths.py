"""Trains five steps on sequences of lengths 2, 5 and 3 + step, padded as the argument says."""

import sys

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_sequence

import tracecorr


def sequences(step):
    return [torch.ones(length, 1) for length in (2, 5, 3 + step)]


def with_mask(batch):
    mask = torch.tensor([[at < len(each) for at in range(8)] for each in batch])
    return {"input": pad_sequence(batch, batch_first=True), "attention_mask": mask.long()}


def with_labels(batch):
    return pad_sequence(batch), pad_sequence([each[:1] for each in batch])


def repack(padded: torch.Tensor, lengths: torch.Tensor):
    return pack_padded_sequence(padded, lengths, enforce_sorted=False).data


def train(way):
    collate = {
        "mask": with_mask,
        "padding": with_labels,
        "packed": lambda b: pack_sequence(b, False),
    }
    loader = torch.utils.data.DataLoader(
        list(map(sequences, range(5))),
        batch_size=None,
        collate_fn=collate.get(way, list),
        num_workers=way == "packed",
    )
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for step, _ in enumerate(loader):
        if way == "packing":
            repack(torch.ones(8, 3, 1), torch.tensor([2, 5, 3 + step]))
        model(torch.ones(1)).sum().backward()
        optimizer.step()
        if way == "log":
            tracecorr.log(lengths=torch.tensor([2, 5, 3 + step]), padded_length=8)
    model.eval()
    with torch.no_grad():
        for _ in loader:
            model(torch.ones(1))
    assert len(torch.jit.script(repack)(torch.ones(4, 2, 1), torch.tensor([1, 4]))) == 5


if __name__ == "__main__":
    torch.optim.SGD([torch.ones(1, requires_grad=True)])  # its imports are slow, so share them
    for way in sys.argv[1:]:
        job = torch.multiprocessing.get_context("fork").Process(target=train, args=[way])
        job.start()
        job.join()
        assert job.exitcode == 0
