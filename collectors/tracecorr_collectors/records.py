"""The run format, shared by the writer and the reader. docs/recording.md describes it."""

from __future__ import annotations

import json
import struct
from typing import Any

FORMAT_VERSION = 4
LOG_SUFFIX = ".tclog"
MANIFEST_PREFIX = "manifest-"
EXIT_PREFIX = "exit-"
ALERT_LOG = "tracecorr-alerts.jsonl"
MAGIC = b"tracecorr log\n"

# What launchers call a process's rank and its job's size, for a process that joins no group.
RANK_VARIABLES = ("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
SIZE_VARIABLES = ("WORLD_SIZE", "HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")

RECORD_SIZE = 32
HEADER = struct.Struct("<16sI12x")
# time, a, b, ref, name, flags, kind. The kind comes last, so a record cut short has none.
RECORD = struct.Struct("<qqqIHBB")
METRIC_RECORD = struct.Struct("<qdqIHBB")
BATCH_RECORD = struct.Struct("<q5IHBB")
BATCH_DIMENSIONS = 5
WORDS_WIDTH = 16
WORDS_RECORD = struct.Struct(f"<qI{WORDS_WIDTH}sHBB")
# The FRAME and WORDS records that a STACK needs lie at most this far before it.
STACK_EPOCH_NS = 30_000_000_000
MAX_NAMES = 0xFFFF
# A GPU that is at least this far behind its host has work left while a hook of ours runs.
BACKLOG_NS = 1_000_000

# Kinds
TEXT = 1
NOTE = 2
CLOCK = 3
BEGIN = 4
END = 5
STEP = 6
COST = 7
METRIC = 8
BATCH = 9
ISSUE = 10
DONE = 11
AWAIT = 12
EXIT = 13
PROBE = 14
SAMPLE = 15
DEVICE = 16
LENGTHS = 17
BEHIND = 18
UNTIMED = 19
STACK = 20
FRAME = 21
WORDS = 22
LAST_KIND = WORDS
# The kinds that show a rank to advance, unless it is a GC's END or a failed DONE or AWAIT.
PROGRESS = (BEGIN, END, STEP, METRIC, BATCH, ISSUE, DONE, AWAIT, DEVICE, UNTIMED)

# ISSUE holds an operation's whole array, but for these the rank's shard, which all ranks know.
BY_SHARD = ("gather", "scatter")
# The same with shards of different sizes. The root records the whole array, and the others none.
UNEVEN = {"gatherv": "gather", "scatterv": "scatter"}

# Flags of BEGIN and END
INFERENCE = 1
NEW_PASS = 2
TRAINING_MODE = 4
# Of STEP and METRIC
MANUAL = 1
# Of BATCH
FROM_LOADER = 1
# Of LENGTHS: whether it opens a batch, plus its source. A higher one is surer.
OPENS = 1
OF_PACKING, OF_PADDING, OF_MASK, OF_LOG = 2, 4, 6, 8
# Of ISSUE
BLOCKING = 1
ON_DEVICE = 2
OTHER_THREAD = 4
ASIDE = 8
# Of ISSUE and DONE
RECALLED = 16
# Of DONE, AWAIT and EXIT
FAILED = 1
# Of AWAIT
FOR_ALL = 2
# Of SAMPLE
OF_HOST = 0
OF_PROCESS = 1
OF_GPU = 2
# Of DEVICE
SIDE_STREAM = 1
TWIN = 2


def header() -> bytes:
    return HEADER.pack(MAGIC, FORMAT_VERSION)


def note(content: dict[str, Any]) -> bytes:
    """A JSON object as TEXT records, closed by a NOTE record."""
    text = json.dumps(content, separators=(",", ":")).encode("ascii")
    width = RECORD_SIZE - 1
    pieces = [text[at : at + width].ljust(width) for at in range(0, len(text), width)]
    return bytes([TEXT]).join(pieces) + bytes([NOTE])


def claimed_size(environment: dict[str, Any]) -> int:
    """The job's size by its launcher's variables, for a process that has joined no group."""
    claimed = next((str(environment[name]) for name in SIZE_VARIABLES if name in environment), "")
    return int(claimed) if claimed.isdecimal() else 1


def clock_digest(clock: str) -> bytes:
    """How a probe names a clock."""
    import hashlib  # every Python process of the job imports this module, and few need that

    return hashlib.sha256(clock.encode(errors="replace")).digest()[:8]


def pack_members(ranks: list[int]) -> list[int] | dict[str, int]:
    """Evenly spaced ranks as a range, or every log would grow with the size of the job."""
    if len(ranks) > 2 and ranks[1] > ranks[0]:
        spaced = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
        if ranks == list(spaced):
            return {"start": spaced.start, "stop": spaced.stop, "step": spaced.step}
    return ranks


def unpack_members(packed: list[int] | dict[str, int]) -> range | tuple[int, ...]:
    if isinstance(packed, dict):
        return range(packed["start"], packed["stop"], packed["step"])
    return tuple(packed)
