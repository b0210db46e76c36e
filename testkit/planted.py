"""Generates secrets, and the places where people put them."""

import json
import re
import string
import uuid

ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = [
    *("0123456789abcdef", string.ascii_lowercase, string.ascii_letters, ALPHANUMERIC),
    *(string.ascii_uppercase + "234567", string.ascii_lowercase + string.digits),
    *(ALPHANUMERIC + "+/", ALPHANUMERIC + "-_"),
]
NAMES = (
    *("api_keys", "apikey", "apiKey", "HF_TOKEN", "tokens", "pw", "pat", "sig", "cookie", "dsn"),
    *("slack_webhook", "db.password", "clientSecrets", "train_api_key", "auth", "wandb-key2"),
)
VENDORS = ("hf_", "sk-", "ghp_", "AKIA", "eyJ")
PIECE = 6


def key(random, length=None):
    """A secret that no name need give away."""
    if length is None and random.random() < 0.1:
        return str(uuid.UUID(int=random.getrandbits(128)))
    prefix = "" if length else random.choice(["", "", "", *VENDORS])
    length = length or random.choice([20, 24, 32, 40, 64])
    return prefix + "".join(random.choices(random.choice(ALPHABETS), k=length))


def password(random):
    """One that reads as words or numbers, in letters that make it easy to search for."""

    def word():
        if random.random() < 0.2:
            return str(random.randrange(10**11, 10**12))
        return "".join(random.choice("blmnrt") + random.choice("ao") for _ in range(4))

    parts = [word() + random.choice("/@,;:#? '\"=&") for _ in range(random.randrange(3))]
    return random.choice(["", "", "", "-", "--"]) + "".join(parts) + word()


def arguments(random):
    """Some arguments of a command, and the secrets in them."""
    name, one, other, token = random.choice(NAMES), password(random), password(random), key(random)
    return random.choice(
        [
            ([f"--{name}", one], [one]),
            ([f"--{name}={one}"], [one]),
            ([f"+logger.{name}={one}"], [one]),
            (["--api_keys", one, other.lstrip("-")], [one, other]),
            ([f"{name}=[{one}, {other}]"], [one, other]),
            (["-u", f"me:{one}"], [one]),
            (["-H", f"Authorization: Bearer {one}"], [one]),
            (["--config", json.dumps({"lr": 1, name: one, "x": {name: [other]}})], [one, other]),
            (["--db", f"postgres://me:{one}@db/x"], [one]),
            (["--notify", f"https://hooks.example.com/services/{token}"], [token]),
            (["--data", f"https://example.com/a.tar?sv=1&x={token}"], [token]),
            (["--run", token], [token]),
            ([f"run.id={token}"], [token]),
            (["--out", f"/scratch/{token}/model.pt"], [token]),
            (
                ["-c", f"X={token} {name}={one!r} python a.py --{name} {other!r}"],
                [token, one, other],
            ),
        ]
    )


def sentence(random):
    """Part of an exception's text, and the secrets in it."""
    name, one, token = random.choice(NAMES), password(random), key(random)
    command, secrets = arguments(random)
    return random.choice(
        [
            (f"bad config { ({name: one, 'lr': 1})!r}", [one]),
            (f"Config(lr=1, {name}={one!r})", [one]),
            (f"cannot reach postgres://me:{one}@db/x", [one]),
            (f"403 for url: https://example.com/a?sig={token}", [token]),
            (f"{token!r} is not valid", [token]),
            (f"Command {['tool', *command]!r} failed", secrets),
        ]
    )


def leaked(secrets, text):
    """The pieces of secrets that a text holds. The prefix of a vendor is no secret."""
    secrets = [re.sub(f"^({'|'.join(VENDORS)})", "", each) for each in secrets]
    pieces = (each[at : at + PIECE] for each in secrets for at in range(len(each) - PIECE + 1))
    return [piece for piece in pieces if piece in text]
