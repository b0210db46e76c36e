"""Keeps secrets out of what is stored, shown or sent, by keeping only what is plainly harmless.

`mask` is the one guard. It keeps numbers, and words and paths that read as such, unless they stand
under a secret name; of a URL it keeps the scheme and the host.
"""

from __future__ import annotations

import re
import zlib
from typing import Iterator, Mapping, Sequence

MASK = "***"
MAX_READ = 1 << 16

_PREFIXES = (
    *("NCCL_", "RCCL_", "GLOO_", "UCX_", "FI_", "CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_", "HIP_"),
    *("ROCR_", "TORCH", "PYTORCH_", "OMP_", "MKL_", "HOROVOD_", "OMPI_COMM_WORLD_", "MASTER_"),
)
_NAMES = {
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "PMI_RANK", "PMI_SIZE"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES"),
    *("SLURM_JOB_PARTITION", "SLURM_CPUS_PER_TASK", "SLURM_RESTART_COUNT"),
}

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
_LOGIN_OPTIONS = ("-u", "-U", "--user", "--proxy-user")
# What an option that needs no value is called.
_SWITCH = re.compile(r"--(?:use|no|with|without|enable|disable)[_-]")

# A password may hold any character, so the last @ before the next URL may still be its end.
_URL = re.compile(r"://(?!(?<=file://)/)((?:(?!://).)*@)?(\S*)", re.DOTALL)
_HOST = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:[/?#]|$)")
_LOGIN = re.compile(r"(?<![^\s=])[\"']?(?:-u[\w.]+:\S+|[\w.-]+:(?!//)[^\s=]+(?=@))")

_PIECE = re.compile(r"""[^\s/=:,"'()\[\]{}]+""")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|\*\*\*@?|.")
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
# Devices, shapes, parallel layouts, NCCL's ports and the like, which only look random.
_TECHNICAL = re.compile(
    rf"(?<![A-Za-z\d])(?:GPT2|(?:(?:GPU|MIG)-{_UUID}|mlx\d_\d+|\d+(?:x\d+)+[BM]?"
    r"|(?:en|ib|nvme)[a-z]?\d+(?:[a-z][a-z]?\d+)+|(?:[tpdec]p\d+)+)(?![A-Za-z\d]))"
    r"|<\d+>|>&\d|<\||\|>"
)
_HEX = re.compile(rf"(?i){_UUID}|(?<![\da-f])(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{{12}}|\d{{20}}")
# How rare a letter (across) is after another (down) in the words of programs, in bits, less 2.
# The first row and column are a word's edge. benchmarks/letter_pairs.py prints it.
_RARITY = """
    923122233265323325212343667 393239539394131739120446547 215341558147047259324176837
    218361781392367068341379859 037540668179475369535367759 036214447599331635112746368
    126661179099265166243296639 037661743299443458235378968 006760678198546169343376859
    534233339896220148322939593 119690959294999139634059969 037750657197373648515563759
    117630668197187159633358929 113760878196536219836289869 126222416375564358611447869
    344326448485220328133233688 218651774297177129132387939 137445799595553947345096799
    116430548195534259322456949 039371673295556336721286949 128460692099457259223386739
    422242449399121529121889798 207660658179757389856879789 117741762197492188136875899
    036241595199555508641787447 065574689399533429533885976 217780696199578469979959944
""".split()  # noqa: SIM905
# In the same bits: what a word's pair has, and the most that a short word, such as nccl, can add.
_USUAL_RARITY, _ABBREVIATION = 2.2, 6
# What is added by a change of case or to digits, by a sign such as #, and by one such as _ or /.
_JOINT, _SIGN, _SEPARATOR = 4, 9, -4
_MAX_ODDNESS = 13


def mask(text: str, name: str = "") -> str:
    """What is harmless in a text. `name` is the option or variable whose whole value it is."""
    if not _is_secret(name):
        # A mask changes how its neighbours read. Settling that here makes a second call harmless.
        for _ in range(5):
            text, before = _cover(text, sorted([*_named(text), *_addresses(text)])), text
            text = re.sub(r"\S+", lambda word: _ordinary(word[0]), text)
            if text == before:
                return text
    return MASK


def mask_line(text: str, length: int) -> str:
    """The start of a text, on one line. It is cut after masking: half a secret may look plain."""
    words = text[:MAX_READ].split()
    if len(text) > MAX_READ:
        words[-1:] = ["@"]  # the unread rest may end a URL's password
    return mask(" ".join(words))[:length]


def mask_name(name: str) -> str:
    """For a phase or a metric: a checksum keeps masked names apart, and alike on every rank."""
    masked = mask(name)
    if masked == name:
        return name
    return f"{masked} #{zlib.crc32(name.encode(errors='replace')) % 10**6}"


def mask_command(command: Sequence[str]) -> list[str]:
    masked: list[str] = []
    owner = ""  # the name whose values we are among
    for previous, argument in zip(["", *command], command):
        name, equals, value = argument.partition("=")
        is_name = re.fullmatch(r"[+~]*[\w.-]+", name)
        first = previous == owner and _needs_value(owner)
        if not first and _end_of_values(owner).match(argument):
            owner = ""
        if owner or (previous in _LOGIN_OPTIONS and ":" in argument):
            masked.append(MASK)
        elif equals and is_name and _is_secret(name) and not re.fullmatch(r"-\w*c", previous):
            masked.append(f"{mask(name)}={mask(value, name)}")
        else:
            masked.append(mask(argument))
        if is_name and not equals and _is_secret(name):
            owner = argument if argument.startswith("-") or not owner else owner
    return masked


def allowed_environment(environment: Mapping[str, object]) -> dict[str, str]:
    return {
        name: mask(str(value), name)
        for name, value in sorted(environment.items())
        if name in _NAMES or name.startswith(_PREFIXES)
    }


def _is_secret(name: str) -> bool:
    if name.endswith((".py", ".sh", "Error")):
        return False
    words = " ".join(filter(str.isalpha, _SYLLABLE.findall(name))).lower()
    return bool(_SECRET_NAME.search(_SETTING_NAME.sub("", f" {words} ")))


def _needs_value(name: str) -> bool:
    """Then its first value may well begin with a dash."""
    return name.startswith("-") and not _SWITCH.match(name)


def _end_of_values(name: str) -> re.Pattern[str]:
    return _AFTER_LIST if name.endswith("s") else _AFTER_VALUE


def _cover(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], -1
    for start, end in spans:
        if start > position:
            kept += [text[max(position, 0) : start], MASK]
        position = max(position, end)
    return "".join(kept) + text[max(position, 0) :]


def _named(text: str) -> Iterator[tuple[int, int]]:
    """Where the values of secret names are."""
    position = 0
    while found := _ASSIGNED.search(text, position):
        name, sign, position = found[1], found[2].strip(", \t\n"), found.end()
        login = name in _LOGIN_OPTIONS and ":" in text[position : position + 99].partition(" ")[0]
        if not (login or _is_secret(name)):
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
        if single or not gap or _end_of_values(name).match(text, gap.end()):
            break
        position = gap.end()
    return end


def _addresses(text: str) -> Iterator[tuple[int, int]]:
    """Where URLs have more than a scheme and a host, and where `user:password@` has no scheme."""
    yield from (found.span() for found in _LOGIN.finditer(text))
    for found in _URL.finditer(text):
        start, login, rest = found.start() + 3, found[1] or "", found[2]
        closers = min(len(rest) - len(rest.rstrip("\"',.;:)]}")), 3)
        end = found.end() - closers
        host = _HOST.match(rest[: len(rest) - closers])
        if host and not re.search(r"[/?#\s]", login):
            if login:
                yield start, start + len(login) - 1
            start += len(login) + host.end()
        if start < end:
            yield start, end


def _ordinary(word: str) -> str:
    """A key may hold slashes and signs, so an odd word keeps only plain pieces at its ends."""
    if _oddness(word) <= _MAX_ODDNESS:
        return word
    odd = [piece for piece in _PIECE.finditer(word) if not _is_plain(piece)]
    return word[: odd[0].start()] + MASK + word[odd[-1].end() :] if odd else word


def _is_plain(piece: re.Match[str]) -> bool:
    """Stricter than for a word, as this may be a stretch of the key next to it."""
    variable = piece.start() < 3 and piece.string.startswith("=", piece.end())
    one_case = re.fullmatch(r"[A-Z_]+|[a-z\d._-]+" if variable else r"[a-z\d._-]+", piece[0])
    return bool(one_case) and _oddness(piece[0]) <= _MAX_ODDNESS / 2


def _oddness(word: str) -> float:
    """How much more its oddest stretch looks like random characters than like names and numbers."""
    word = _TECHNICAL.sub(".", word)
    if _HEX.search(word):  # its few letters and many digits would pass
        return float("inf")
    most = stretch = 0.0
    joined, seen = False, set()
    for syllable in _SYLLABLE.findall(word):
        score: float = _JOINT if joined else 0
        joined = syllable.isalnum() and syllable.isascii()
        if not joined:
            score = _SIGN if syllable in "!#$%&*+;<>?@\\^`|~" else _SEPARATOR
        elif syllable.isalpha():
            letters = [0, *(ord(letter) & 31 for letter in syllable), 0]
            rarity = sum(int(_RARITY[a][b]) - _USUAL_RARITY for a, b in zip(letters, letters[1:]))
            score += min(rarity, _ABBREVIATION) if len(syllable) < 7 else rarity
        if syllable in seen and (len(syllable) > 1 or not joined):  # chance does not repeat itself
            score = min(score, 0)
        seen.add(syllable)
        stretch = max(stretch + score, 0)
        most = max(most, stretch)
    return most
