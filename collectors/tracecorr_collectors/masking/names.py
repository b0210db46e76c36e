"""Which names are secret, and where their values stand in a text."""

from __future__ import annotations

import re
from typing import Iterator

from .words import SYLLABLE

# These two read a name as its words in lower case, with a space on either side of each.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|passcode|credential|authoriz|cookie|web ?hook|signature"
    r"|(?:token|(?<!mon)key|auth|(?<!by)pass|pwd)s? | (?:pw|pat|sig|dsn|cred|bearer|otp|sas)s? "
    r"| pin $"
)
# Where "token" and "key" are the model's.
_SETTING_NAME = re.compile(
    r" (?:num|n|max|min|total)(?: [a-z]+){0,3} (?:tokens|keys)(?= )"
    r"| (?:new|train|training|warmup|decay|batch|special|input|output|prompt) tokens(?= )"
    r"| (?:pad|eos|bos|unk|sep|cls|mask|start|end|stop|image) tokens?(?= )"
    r"| (?:text|json|input|output|label|metric|sort|ignore) keys?(?= )"
    r"| (?:token|key)s? (?:ids?|per|value heads|size|len|length|dim|count|dropout)(?= )"
    r"| key (?:dtype|shape|weight|bias)(?= )"
)

_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_ENCLOSED = rf"""{_QUOTED}|[\[({{](?:{_QUOTED}|[^\[\](){{}}"'])*[\])}}]"""
# A quote or a bracket that does not plainly close takes all the rest.
_SHELL_WORD = rf"""(?:{_ENCLOSED}|["'\[({{].*|\\.|\S)+"""
_OPTION = r"--[a-z][\w.-]*(?![^\s='\"])|-[a-zA-Z](?![^\s'\"])"
_PROGRAM = r"(?:[\w./-]*/)?(?:python[\d.]*|torchrun|[\w-]+\.(?:py|sh))(?![^\s'\"])|&&"
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]+)(?:\\*["']\]?)?(\s*(?:=>?|:(?!:))\s*|,?\s+)""")
_CLOSED_VALUE = re.compile(rf"(?:{_ENCLOSED})(?=[,;)}}\]]*(?:\s|$)|,[\"'])", re.DOTALL)
_OPEN_VALUE = re.compile(_SHELL_WORD, re.DOTALL)
_GAP = re.compile(r"\s+")
_AFTER_LIST = re.compile(rf"[\"']?(?:{_OPTION}|{_PROGRAM})")
_AFTER_VALUE = re.compile(rf"{_AFTER_LIST.pattern}|[\"']?\+*[A-Za-z_][\w.]*=[^\s=]")
# In a sentence, what follows these is their value unless it is a plain word.
_SAID = re.compile(r"(?i:bearer)\s|(?i:password|passphrase|secret)\s+(?![a-z]+[.,]?(?:\s|$))")
LOGIN_OPTIONS = ("-u", "-U", "--user", "--proxy-user")
# What an option that needs no value is called.
_SWITCH = re.compile(r"--(?:use|no|with|without|enable|disable)[_-]")


def is_secret(name: str) -> bool:
    if name.endswith((".py", ".sh", "Error")):
        return False
    words = " ".join(filter(str.isalpha, SYLLABLE.findall(name))).lower()
    return bool(_SECRET_NAME.search(_SETTING_NAME.sub("", f" {words} ")))


def needs_value(name: str) -> bool:
    """Then its first value may well begin with a dash."""
    return name.startswith("-") and not _SWITCH.match(name)


def end_of_values(name: str) -> re.Pattern[str]:
    return _AFTER_LIST if name.endswith("s") else _AFTER_VALUE


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the values of secret names are."""
    position = 0
    while found := _ASSIGNED.search(text, position):
        name, sign, position = found[1], found[2].strip(", \t\n"), found.end()
        login = name in LOGIN_OPTIONS and ":" in text[position : position + 99].partition(" ")[0]
        if not (login or is_secret(name)):
            continue
        listed = not sign and name.startswith("-")
        quoted = not listed and text.startswith(("'", '"'), position)
        closed = (sign or quoted) and _CLOSED_VALUE.match(text, position)
        if closed:
            yield position + 1, closed.end() - 1
            position = closed.end()
        elif sign == ":":  # as in a header, whose value has no end but the text's
            yield position, len(text)
            return
        elif sign or listed or _SAID.match(text, found.start()):
            in_url = text[found.start() - 1 : found.start()] in ("?", "&")
            end = _values_end(text, position, name, single=login or in_url)
            if end > position:
                yield position, end
                position = end


def _values_end(text: str, start: int, name: str, single: bool) -> int:
    end = position = start
    if _SWITCH.match(name) and _AFTER_LIST.match(text, start):
        return start
    while word := _OPEN_VALUE.match(text, position):
        end = word.end()
        gap = _GAP.match(text, end)
        if single or not gap or end_of_values(name).match(text, gap.end()):
            break
        position = gap.end()
    return end
