"""A DDP job on sequences of uneven lengths, which pads each batch to its longest."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

STEPS, BATCH, WIDTH, TOKEN_S = 60, 16, 32, 3e-5


class Model(nn.Linear):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(TOKEN_S * batch.size(0) * batch.size(1))  # stands for a GPU's time
        return super().forward(batch)


def main() -> None:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Model(WIDTH, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(dist.get_rank())
    lengths = torch.empty(STEPS * BATCH).log_normal_(4, 0.6).clamp(4, 512).int()
    sequences = [torch.randn(length, WIDTH) for length in lengths.tolist()]
    for batch in DataLoader(sequences, BATCH, collate_fn=padded):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


def padded(sequences: list[torch.Tensor]) -> torch.Tensor:
    return nn.utils.rnn.pad_sequence(sequences, batch_first=True)


if __name__ == "__main__":
    main()
