"""Two ranks under each framework, with rank 1 slow. Only Keras is told of tracecorr.

Prints, from rank 1, each step's loss as the script itself saw it.
"""

import json
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

RANK, STEPS, BATCH = int(os.environ["RANK"]), 16, 4
torch.manual_seed(0)
DATA = [{"x": torch.randn(8), "labels": torch.randn(8)} for _ in range(2 * 2 * STEPS * BATCH)]
losses = []


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)

    def forward(self, x):
        time.sleep(0.01 + 0.03 * RANK)
        return super().forward(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Layer()

    def forward(self, x, labels):
        loss = nn.functional.mse_loss(self.layer(x), labels)
        if self.training:
            losses.append(loss.item())
        return {"loss": loss}


def accumulated():
    return [(a + b) / 2 for a, b in zip(losses[::2], losses[1::2], strict=True)]


def trainer():
    from transformers import Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": BATCH, "gradient_accumulation_steps": 2}
        arguments = TrainingArguments(
            folder,
            use_cpu=True,
            num_train_epochs=1,
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        Trainer(Model(), arguments, train_dataset=DATA).train()
    return accumulated()


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Model()
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(DATA, BATCH))
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
    return accumulated()


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=2,
        max_epochs=1,
        accumulate_grad_batches=2,
        **quiet,
    ).fit(Task(), DataLoader(DATA, BATCH), DataLoader(DATA[:16], BATCH))
    return accumulated()


def pipelining():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    dist.init_process_group("gloo")
    layer, sums = Layer(), []
    stage = PipelineStage(layer, RANK, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 2, nn.functional.mse_loss)
    optimizer = torch.optim.Adam(layer.parameters())
    for _ in range(STEPS):
        found = []
        schedule.step(target=torch.randn(BATCH, 8), losses=found) if RANK else schedule.step(
            torch.randn(BATCH, 8)
        )
        optimizer.step()
        optimizer.zero_grad()
        sums.append(float(sum(loss.item() for loss in found)))
    return sums


def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    import tracecorr

    dist.init_process_group("gloo")

    class Averaged(keras.optimizers.SGD):
        """Averages gradients over the ranks, as Horovod's optimizer does."""

        def apply(self, gradients, variables=None):
            time.sleep(0.01 + 0.03 * RANK)
            for gradient in gradients:
                dist.all_reduce(gradient.div_(2))
            super().apply(gradients, variables)

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8)])
    model.compile(Averaged(), "mse", metrics=["mae"])
    x = torch.randn(STEPS * BATCH // 2, 8).numpy()
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: losses.append(logs["loss"])
    )
    model.fit(
        x,
        x,
        BATCH,
        epochs=2,
        validation_data=(x, x),
        verbose=0,
        callbacks=[note, tracecorr.keras_callback()],
    )
    return losses


result = globals()[sys.argv[1]]()
if RANK == 1:
    print("\n" + json.dumps({"losses": result}))
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
