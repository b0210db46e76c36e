import json
import shlex
import sys
import sysconfig
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit import planted
from testkit.commands import execute, python
from tracecorr_collectors.masking import (
    MAX_READ,
    allowed_environment,
    mask,
    mask_command,
    mask_line,
    mask_name,
)

COMMANDS = """
torchrun --nnodes 1:4 --rdzv-backend=c10d --rdzv-endpoint node01:29500 train.py --lr 3e-4
python -u train.py --num_key_value_heads 8 --max_new_tokens 512 --pad_token_id 0 --max-tokens 512
train.py --tokenizer meta-llama/Llama-3.1-8B-Instruct --model mistralai/Mixtral-8x7B-v0.1
train.py model.optim.betas=[0.9,0.95] ++trainer.max_steps=5 data.text_key=body '${oc.env:HOME}'
train.py --resume /scratch/u123/ckpt/step_0001000.pt --name resnet50_bs256_lr1e-3_fp16_wd0.1
train.py --use_auth_token --bf16 --pin_memory true --eos_token '<|endoftext|>' --tokens_per_step 9
train.py --init-method tcp://10.0.0.1:29500 --other env:// --store file:///shared/rdzv
python tokens.py /data/shard-{000000..001023}.tar --out /gpfs/fs1/jsmith/ckpts/fsdp_tp2pp4dp8
python /tmp/pytest-of-root/pytest-12/popen-gw0/test_a_job_that_hangs_is_kil0/job.py
bash -c 'cd $HOME && python train.py --seed 1234 2>&1 | tee out_%j.log'
""".strip().splitlines()
ERRORS = [
    "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 79.15 GiB. Try "
    "setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.",
    "KeyError: 'input_ids'",
    "password authentication failed",
    "mat1 and mat2 shapes cannot be multiplied (32x784 and 512x10)",
    "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer "
    "[127.0.0.1]:41234",
    "NCCL error in: /opt/conda/conda-bld/pytorch_1695392020201/work/torch/csrc/distributed/c10d/"
    "NCCLUtils.hpp:219, remote process exited. ncclRemoteError: Connect to 10.0.0.2<45123> failed",
    "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=12, "
    "OpType=_ALLGATHER_BASE, NumelIn=1024, Timeout(ms)=600000) ran for 600012 milliseconds",
    "[Rank 0]: Ranks 1 failed to pass monitoredBarrier in 5000 ms",
    'Error(s) in loading state_dict for GPT2LMHeadModel: Missing key(s) in state_dict: "h.0.bias". '
    "size mismatch for attn.key.weight: copying a param with shape torch.Size([768, 768])",
    "CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx( handle, opa, CUDA_R_16BF, lda)`",
]


@pytest.mark.parametrize("line", COMMANDS)
def test_an_ordinary_command_is_kept(line):
    assert mask_command(shlex.split(line)) == shlex.split(line)
    assert mask(line) == line


@pytest.mark.parametrize("text", [*ERRORS, sys.executable, sysconfig.get_path("purelib")])
def test_an_ordinary_text_is_kept(text):
    assert mask(text) == text


def test_only_listed_variables_are_kept():
    kept = {
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,max_split_size_mb:128",
        "NCCL_IB_HCA": "^mlx5_0:1,mlx5_1,mlx5_2,mlx5_3,mlx5_4",
        "NCCL_SOCKET_IFNAME": "=eth0,enp94s0f0np0",
        "CUDA_VISIBLE_DEVICES": "GPU-8f6e2c1a-93bd-4e07-a5c2-7d1f0b9e4a63",
        "MASTER_ADDR": "dgx-h100-017.cm.cluster",
        "SLURM_JOB_ID": "48151623",
    }
    found = {**kept, "NCCL_NET_TOKENS": "1234", "AWS_REGION": "x", "HOME": "/home/a"}
    assert allowed_environment(found) == {**kept, "NCCL_NET_TOKENS": "***"}


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("--api_keys one two three --lr 1", "--api_keys *** *** *** --lr 1"),
        ("'bad password hunter2'", "'bad password ***'"),
        ("--token hunter2 train.py lr=1", "--token *** train.py lr=1"),
        ("--pw -dash --pat --dashes -n 1", "--pw *** --pat *** -n 1"),
        ("--hf_token --password hunter2", "--hf_token *** ***"),
        ("--use_auth_token hunter2", "--use_auth_token ***"),
        ("'--password=a, b; c' apiKey=1234", "--password=*** apiKey=***"),
        ("'logger.api_keys=[a, b]'", "logger.api_keys=***"),
        ("-u me:hunter2 -ume:hunter2 me:hunter2@db", "-u *** *** ***@db"),
        ("-H 'Cookie: a=b; c=d'", "-H 'Cookie: ***'"),
        (
            "-c 'HF_TOKEN=a python x.py --pw b --lr 1'",
            "-c 'HF_TOKEN=*** python x.py --pw *** --lr 1'",
        ),
        ("""'{"secret": "a b", "lr": 1}'""", """'{"secret": "***", "lr": 1}'"""),
        ("https://example.com/a.tar?sig=hunter2", "https://example.com/***"),
        ("https://hooks.slack.com/services/T0/B0/word", "https://hooks.slack.com/***"),
        ("postgres://me:a,b;c@d@db:5432/x", "postgres://***@db:5432/***"),
        ("postgres://me:p/a@ss@db/x 'postgres://me:12 a@db'", "postgres://*** postgres://***"),
        ("https://example.com/?user=me@hunter2", "https://***"),
        ("/scratch/runs/d04e592bb4f6aa9c/model.pt", "/scratch/runs/***/model.pt"),
        ("--run=wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq", "--run=***"),
    ],
)
def test_a_secret_is_masked_and_its_neighbours_are_kept(line, masked):
    assert mask_command(shlex.split(line)) == shlex.split(masked)


def test_no_planted_secret_is_kept():
    random = Random(0)
    for _ in range(500):
        arguments, secrets = planted.arguments(random)
        masked = mask_command(["python", *arguments, "--lr", "1"])
        assert not planted.leaked(secrets, json.dumps(masked)), arguments
        assert masked[-2:] == ["--lr", "1"]
        assert mask_command(masked) == masked
        text, secrets = planted.sentence(random)
        assert not planted.leaked(secrets, mask(text)), text


@pytest.mark.parametrize(("length", "share"), [(12, 0.015), (16, 0.003), (24, 0)])
def test_few_short_keys_read_as_words(length, share):
    random = Random(0)
    keys = [planted.key(random, length) for _ in range(2000)]
    assert sum(bool(planted.leaked([key], mask(key))) for key in keys) <= share * len(keys)


PARTS = [*"'\"[]{}=:,/@? \n\\*-", "***", "://", "key", "--pw", "-u", "word", "12", "xQ7zK9pW2"]


@given(st.lists(st.sampled_from(PARTS), min_size=10).map("".join) | st.text())
def test_masking_again_changes_nothing(text):
    assert mask(mask(text)) == mask(text)


def test_no_cut_shows_part_of_a_secret():
    text = "at postgres://hunter:2024/secret@db with d04e592bb4f6aa9c"
    secrets = ["hunter:2024", "d04e592bb4f6aa9c"]
    for cut in range(0, len(text), 3):
        assert not planted.leaked(secrets, mask_line(text, cut))
        assert not planted.leaked(secrets, mask_line(" " * (MAX_READ - cut) + text, 600))


def test_a_long_text_is_masked():
    """At this length, a pattern that is not linear would take minutes, and so pass the cap."""
    code = (
        "import sys\nfrom tracecorr_collectors.masking import mask\n"
        "for unit in sys.argv[1:]: assert mask(unit * (50_000 // len(unit)))"
    )
    units = "a", "a/", "key '", "key=(", "-u=", "a@://", "a=a:", "\\"
    execute("sh", "-c", 'ulimit -t 20; exec "$@"', "sh", *python(code), *units, check=True)


def test_masked_names_stay_apart():
    names = [mask_name(f"fetch https://example.com/{part}") for part in ("one", "two")]
    assert names[0] != names[1]
    assert names[0].startswith("fetch https://example.com/*** #")
    assert mask_name("val/top1_acc") == "val/top1_acc"
