"""Prints the letter pairs of masking/words.py, from the words in torch and Python's library."""

import math
import re
import string
import sysconfig
from collections import Counter
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

LETTERS = " " + string.ascii_lowercase


def main():
    library, torch = Path(sysconfig.get_path("stdlib")), Path(find_spec("torch").origin).parent
    files = Counter()
    for path in [*library.glob("*.py"), *torch.rglob("*.py")]:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.read_text(errors="replace"))
        files.update({word.lower() for word in words})
    pairs = Counter()
    for word, count in files.items():
        if count > 2:  # rarer ones are often encoded data
            for pair in pairwise(f" {word} "):
                pairs[pair] += math.sqrt(count)
    for first in LETTERS:
        counts = [pairs[first, second] + 0.1 for second in LETTERS]
        bits = (min(max(round(math.log2(sum(counts) / count)), 2), 11) for count in counts)
        print("".join(str(each - 2) for each in bits))


if __name__ == "__main__":
    main()
