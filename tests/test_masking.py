import pytest

from tracecorr_collectors.masking import allowed_environment, mask_command

SECRET = "hunter2"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--token", SECRET],
        [f"--api-key={SECRET}"],
        [f"--password=two {SECRET}"],
        [f"WANDB_API_KEY={SECRET}"],
        [f"logger.wandb_key={SECRET}"],
        ["--url", f"https://me:{SECRET}@example.com/data"],
        ["--url", f"https://example.com/data?access_token={SECRET}&part=1"],
        ["-c", f"HF_TOKEN='a {SECRET}' python train.py --db-pass {SECRET}"],
        [f'{{"clientSecret": "{SECRET}"}}'],
        ["-H", f"Authorization: Bearer {SECRET}"],
        [f"hf_{SECRET}abcdefghijklmnopqrstuv"],
    ],
)
def test_secrets_in_a_command_are_masked(arguments):
    assert SECRET not in " ".join(mask_command(["python", *arguments]))


def test_ordinary_arguments_are_kept():
    command = ["train.py", "--max-tokens", "512", "--tokenizer", "gpt2", "lr=3e-4"]
    assert mask_command(command) == command


def test_only_listed_variables_are_kept():
    found = {"NCCL_DEBUG": "INFO", "NCCL_NET_TOKEN": SECRET, "AWS_REGION": "x", "HOME": "/home/a"}
    assert allowed_environment(found) == {"NCCL_DEBUG": "INFO", "NCCL_NET_TOKEN": "***"}
