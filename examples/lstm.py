"""An LSTM on synthetic sequences of uneven length, with or without bucketing.

    tracecorr run -o runs/lstm -- torchrun --nproc-per-node 2 examples/lstm.py
    tracecorr whatif runs/lstm --buckets 8
    torchrun --nproc-per-node 2 examples/lstm.py --bounds 30 60 120

All of its time is real CPU work.
"""

import argparse
import json
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

import tracecorr

WORDS, BATCH, WIDTH = 32, 16, 128
PAD = WORDS


def corpus(size, chain):
    """Walks of a Markov chain, so that there is something to learn. Lengths are log-normal."""
    lengths = (torch.randn(size) * 0.7 + 3.9).exp().clamp(4, 500).int().tolist()
    words = [torch.randint(WORDS, [size])]
    for _ in range(max(lengths)):
        words.append(chain[words[-1]].multinomial(1)[:, 0])
    return [row[:length] for row, length in zip(torch.stack(words, 1), lengths, strict=True)]


def padded(sequences):
    return pad_sequence(sequences, batch_first=True, padding_value=PAD)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.output = nn.Embedding(WORDS + 1, WIDTH), nn.Linear(WIDTH, WORDS)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, batch_first=True)

    def forward(self, batch):
        guesses = self.output(self.lstm(self.embedding(batch[:, :-1]))[0])
        return nn.functional.cross_entropy(
            guesses.flatten(0, 1), batch[:, 1:].flatten(), ignore_index=PAD
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4096)
    parser.add_argument("--bounds", type=int, nargs="*", help="bucket by these lengths")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    chain = (3 * torch.randn(WORDS, WORDS)).softmax(1)
    train, held_out = corpus(options.samples, chain), corpus(256, chain)
    if options.bounds is None:
        loader = DataLoader(train, BATCH, sampler=DistributedSampler(train), collate_fn=padded)
    else:
        sampler = tracecorr.BucketSampler(list(map(len, train)), BATCH, options.bounds)
        loader = DataLoader(train, batch_sampler=sampler, collate_fn=padded)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer, ends = torch.optim.Adam(model.parameters(), 0.003), []
    for batch in loader:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    with torch.no_grad():
        loss = model.module(padded(held_out)).item()
    if dist.get_rank() == 0:
        print(json.dumps({"training_s": ends[-1] - ends[0], "validation_loss": loss}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
