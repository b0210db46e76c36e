"""Ray Train with two workers. Ray asks cloud metadata addresses, so this needs a closed network."""

import socket
import sys

assert [name for _, name in socket.if_nameindex()] == ["lo"], "run it where there is only loopback"

import ray  # noqa: E402
from ray.train import RunConfig, ScalingConfig  # noqa: E402
from ray.train.torch import TorchTrainer, prepare_model  # noqa: E402


def train():
    import torch

    model = prepare_model(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(12):
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()


ray.init(
    num_cpus=3,
    include_dashboard=False,
    object_store_memory=100 << 20,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
TorchTrainer(
    train,
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(storage_path=sys.argv[1]),
).fit()
