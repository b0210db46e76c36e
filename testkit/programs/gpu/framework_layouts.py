"""The same model in DeepSpeed and megatron-core, which are imported only when used."""

import os

import torch
from torch import nn

from gpu_layouts import BLOCKS, HIDDEN, WIDTH, layout, model_of, sgd


def zero(stage, options):
    import deepspeed

    model = model_of(options)
    halves = [
        {"params": [getattr(block, name).weight for block in model]} for name in ("up", "down")
    ]
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "overlap_comm": True, "reduce_bucket_size": 4e7},
    }
    os.environ["LOCAL_RANK"] = str(options.device.index)
    optimizer = torch.optim.SGD(halves, lr=1e-4, foreach=False)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    def step(batch):
        loss = engine(batch).square().mean()
        engine.backward(loss)
        engine.step()
        return loss

    return step


for stage in (1, 2, 3):
    layout(f"zero{stage}")(lambda options, stage=stage: zero(stage, options))


@layout("megatron-core")
def megatron_core(options):
    """Its own tensor-parallel layers, gradient buffers and schedule."""
    from megatron.core import distributed, parallel_state, tensor_parallel
    from megatron.core.enums import ModelType
    from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
    from megatron.core.transformer.module import MegatronModule
    from megatron.core.transformer.transformer_config import TransformerConfig

    parallel_state.initialize_model_parallel(2, create_gloo_process_groups=False)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=BLOCKS,
        hidden_size=WIDTH,
        num_attention_heads=16,
        tensor_model_parallel_size=2,
        deallocate_pipeline_outputs=True,
        finalize_model_grads_func=lambda models, *_, **__: models[0].finish_grad_sync(),
    )
    shared = {"config": config, "init_method": config.init_method, "bias": False}

    class Model(MegatronModule):
        model_type = ModelType.encoder_or_decoder

        def __init__(self):
            super().__init__(config)
            self.ups, self.downs = nn.ModuleList(), nn.ModuleList()
            for _ in range(BLOCKS):
                self.ups.append(tensor_parallel.ColumnParallelLinear(WIDTH, 2 * HIDDEN, **shared))
                self.downs.append(
                    tensor_parallel.RowParallelLinear(
                        2 * HIDDEN, WIDTH, input_is_parallel=True, skip_bias_add=True, **shared
                    )
                )

        def set_input_tensor(self, tensor):
            pass

        def forward(self, x):
            for up, down in zip(self.ups, self.downs, strict=True):
                x = x + down(up(x)[0].relu())[0]
            return x

    buckets = distributed.DistributedDataParallelConfig(overlap_grad_reduce=True)
    model = distributed.DistributedDataParallel(config, buckets, Model())
    model.set_input_tensor = model.module.set_input_tensor
    optimizer = sgd(model)

    def forward(batches, model):
        def loss_of(output):
            loss = output.square().mean()
            return loss, {"loss": loss.detach()}

        return model(next(batches)), loss_of

    def step(batch):
        model.zero_grad_buffer()
        (result,) = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=iter([batch[:, None]]),
            model=model,
            num_microbatches=1,
            seq_length=len(batch),
            micro_batch_size=1,
        )
        for each in model.parameters():
            each.grad = each.main_grad
        optimizer.step()
        optimizer.zero_grad()
        return result["loss"]

    return step
