"""Reads OTF2 archives, as Score-P and EZTrace write them. docs/formats.md says what is taken."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tracecorr.model.run import Run
from tracecorr.readers.formats.otf2.files import anchor_of
from tracecorr.readers.source import Source


def recognise(path: Path) -> bool:
    return anchor_of(path) is not None


def read(files: Sequence[Path], source: Source) -> Run:
    from tracecorr.readers.formats.otf2 import archive

    # One file stands for each folder of locations, of which there may be very many.
    standing = {path.parent if path.stem.isdigit() else path: path for path in files}
    anchors = {each.resolve(): each for each in map(anchor_of, standing.values()) if each}
    return archive.read(sorted(anchors.values()), source)
