"""Whether a word looks like random characters, as a key does, or like names and numbers."""

from __future__ import annotations

import re

_PIECE = re.compile(r"""[^\s/=:,"'()\[\]{}]+""")
SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|\*\*\*@?|.")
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


def odd_span(word: str) -> tuple[int, int] | None:
    """A key may hold slashes and signs, so an odd word keeps only plain pieces at its ends."""
    if _oddness(word) <= _MAX_ODDNESS:
        return None
    odd = [piece for piece in _PIECE.finditer(word) if not _is_plain(piece)]
    return (odd[0].start(), odd[-1].end()) if odd else None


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
    for syllable in SYLLABLE.findall(word):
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
