"""A trace file to a folder: its events as Parquet, and the small tables that meet across ranks."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import msgspec

from tracecorr.errors import InputError
from tracecorr.readers.formats.kineto import header
from tracecorr.readers.formats.kineto.events import Packer
from tracecorr.readers.formats.kineto.scanner import CHUNK, Scanner
from tracecorr.readers.profiles.events import EVENT
from tracecorr.readers.profiles.host import Host
from tracecorr.readers.profiles.spill import SLICE, Spill
from tracecorr.readers.profiles.sweep import losses, sweep

# Raise it whenever the result for a file changes: it is part of the cache's key.
VERSION = 3
FACTS = "facts.json"
EVENTS = "events.parquet"


def reduce(path: Path, folder: Path, chunk: int = CHUNK, slice_size: int = SLICE) -> None:
    scanner, packer = Scanner(path, chunk), Packer()
    with closing(Spill(folder, EVENT, slice_size)) as spill:
        for parsed in scanner:
            spill.add(packer.pack(parsed))
        spill.drop_impossible()
        host = Host(spill)
        if not host.kept:
            cut = any(warning.code == "truncated_file" for warning in scanner.warnings)
            cause = (
                "it is cut off before its first event"
                if cut
                else "it holds no PyTorch operators or GPU kernels"
            )
            raise InputError(f"{path}: {cause}")
        facts = header.facts(path, scanner.header)
        base = header.base_ns(scanner.header, host.first)
        sweep(spill, packer, host, facts, folder / EVENTS, base)

    facts.warnings += scanner.warnings + losses(path, spill, packer, host)
    (folder / FACTS).write_bytes(msgspec.json.encode(facts))
