"""One rank's collectives and messages, from MPI's events and the calls around them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import group_ids, ordinals, pick, split_by
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.otf2 import sizes
from tracecorr.readers.formats.otf2.calls import Calls
from tracecorr.readers.formats.otf2.definitions import Comm
from tracecorr.readers.formats.otf2.events import Mark, Rows
from tracecorr.readers.formats.otf2.timeline import Timeline

OPS = [*sizes.OPS, "send", "recv", "unknown"]
_SEND, _RECV, _UNKNOWN = range(len(sizes.OPS), len(OPS))
_COMPLETES = {Mark.ISEND: Mark.SENT, Mark.IRECV: Mark.RECEIVED, Mark.ICOLLECTIVE: Mark.COLLECTED}
# A call with no event gets a row from this long, so that its time is not taken for work.
LEAST_UNEXPLAINED_NS = 100_000
# Past this share of the time, such calls could hide a straggler.
MOST_UNEXPLAINED_SHARE = 0.03


def read(line: Timeline, rank: int) -> tuple[pa.Table, bool, list[RunWarning]]:
    """Also whether some are known to be lacking, so that counting may not match the rest."""
    calls, marks = Calls(line), line.marks
    issue, done, unfinished = _operations(marks)
    kind = marks["kind"][issue]
    told = marks[np.where((kind == Mark.ISEND) | (done < 0), issue, done)]
    done = np.where(done < 0, issue, done)
    sends, recvs = np.isin(kind, (Mark.SEND, Mark.ISEND)), np.isin(kind, (Mark.RECV, Mark.IRECV))
    paired = sends | recvs
    group, members, other, between = _addresses(told, line.definitions.comms, rank)

    # What a rank does with itself alone is no edge between ranks, and no wait.
    alone = (members == 1) | (paired & (other == rank))
    valid = np.where(paired, other != NULL, ~between & (told["op"] < _SEND)) & (members > 0)
    damaged = ((members == 0) | (paired & (other == NULL))) & ~alone
    # The communicator of an unfinished collective is unknown, so the later ones cannot be counted.
    lost = unfinished[marks["kind"][unfinished] == Mark.ICOLLECTIVE]
    valid &= paired | (marks["time"][issue] < marks["time"][lost].min(initial=-(NULL + 1)))
    explained = calls.of_mark[np.append(issue[valid | alone], done[valid | alone])]

    call, last_call = calls.of_mark[issue], calls.of_mark[done]
    start = np.where(call < 0, marks["since"][issue], pick(calls.start, call))
    blocking = issue == done
    start = np.where(blocking & recvs & (call >= 0), pick(calls.since, call), start)
    end = np.where(last_call < 0, marks["time"][done], pick(calls.end, last_call))
    await_start = np.where(last_call < 0, end, pick(calls.since, last_call))
    await_start = np.where(blocking, start, np.maximum(start, await_start))
    valid &= pick(calls.returned, last_call, True) & (end >= start)
    # Another thread's wait need not hold up the one whose time we follow.
    awaited = line.mark_track[done] == 0
    exchange = pick(np.bincount(call + 1)[1:], call, 0) > 1

    op = np.where(paired, np.where(sends, _SEND, _RECV), np.minimum(told["op"], _UNKNOWN))
    size, guessed = sizes.collective_bytes(
        line.definitions.creator,
        np.where(op < _SEND, op, -1),
        told["sent"],
        told["received"],
        members.clip(1),
    )
    names = columns.encoded(OPS).take(op)
    peer, tag = np.where(paired, other, NULL), np.where(paired, told["tag"], NULL)
    rooted = names.among("broadcast", "scatter", "reduce", "gather")
    kept = valid & ~alone
    table = columns.table(
        schemas.COMMUNICATIONS,
        len(op),
        op=names,
        group=group,
        seq=ordinals(group_ids(group.codes, sends, peer, tag, kept)),
        root=np.where(rooted, other, NULL),
        peer=peer,
        tag=tag,
        bytes=np.where(paired, np.where(told["sent"] < 0, NULL, told["sent"]), size),
        start_ns=start,
        end_ns=end,
        end_is_bound=~blocking | (exchange & sends),
        await_start_ns=np.where(awaited, await_start, NULL),
        await_end_ns=np.where(awaited, end, NULL),
    )
    hidden, warnings = _unexplained(line, calls, explained, start[kept], end[kept])
    table = columns.sorted_by(pa.concat_tables([columns.take(table, kept), hidden]), "start_ns")
    warnings += warn("damaged_records", "MPI events name no known rank or group", damaged.sum())
    warnings += warn("requests_unfinished", count=len(unfinished))
    warnings += warn("bytes_guessed", count=(guessed & kept).sum())
    gaps = len(line.pauses()[0]) or (len(unfinished) and not line.cut)
    return table, bool(gaps), warnings


def _operations(marks: Rows) -> tuple[Ints, Ints, Ints]:
    """In the order of issue, the marks that begin and complete each; and the unfinished requests.

    A send with no completion, as after MPI_Request_free, is whole as it is, and has -1.
    """
    kind = marks["kind"]
    rows = np.flatnonzero((kind >= Mark.ISEND) & (kind <= Mark.CANCELLED))
    # A request's number is used again once it is complete.
    rows = rows[np.lexsort((marks["time"][rows], marks["request"][rows]))]
    following = np.full(len(marks), -1)
    same = marks["request"][rows[1:]] == marks["request"][rows[:-1]]
    following[rows[:-1][same]] = rows[1:][same]
    next_kind = pick(kind, following, 0)

    done = np.where(kind <= Mark.COLLECTIVE, np.arange(len(marks)), -1)
    for begins, ends in _COMPLETES.items():
        done = np.where((kind == begins) & (next_kind == ends), following, done)
    issued = (kind <= Mark.ICOLLECTIVE) & (next_kind != Mark.CANCELLED)
    unfinished = issued & (done < 0) & (kind != Mark.ISEND)
    issue = np.flatnonzero(issued & ~unfinished)
    issue = issue[np.argsort(marks["time"][issue], kind="stable")]
    return issue, done[issue], np.flatnonzero(unfinished)


def _addresses(
    told: Rows, comms: dict[int, Comm], rank: int
) -> tuple[Categorical, Ints, Ints, Bools]:
    """The communicator, its size or 0, the global peer or root, and whether it joins two groups."""
    code, members, other = (np.full(len(told), value) for value in (-1, 0, NULL))
    between, names = np.zeros(len(told), bool), list[str]()
    for rows in split_by(np.arange(len(told)), told["comm"]):
        comm = comms.get(int(told["comm"][rows[0]]))
        if comm is None or rank not in (everyone := comm.members + comm.remote or [rank]):
            continue
        code[rows], members[rows], between[rows] = len(names), len(everyone), bool(comm.remote)
        names.append(comm.name)
        peers = comm.remote if comm.remote and rank in comm.members else comm.members
        given = told["peer"][rows]
        other[rows] = (
            np.where(np.isin(given, peers), given, NULL)
            if comm.global_peers
            else pick(np.array(peers, np.int64), given)
        )
    return Categorical(code, names), members, other, between


def _unexplained(
    line: Timeline, calls: Calls, explained: Ints, start: Ints, end: Ints
) -> tuple[pa.Table, list[RunWarning]]:
    """Rows that match nothing, for the waits that only the call's name betrays."""
    rows = calls.unexplained(explained)
    # A whole loop may have no event: EZTrace gives MPI_Sendrecv none.
    looping = calls.looping(rows)
    start, end = np.append(start, calls.since[looping]), np.append(end, calls.end[looping])
    first, last = (start.min(), end.max()) if len(start) else (0, 0)
    rows = rows[(calls.since[rows] >= first) & (calls.end[rows] <= last)]
    length, warnings = calls.end[rows] - calls.since[rows], []
    if length.sum() > MOST_UNEXPLAINED_SHARE * (last - first):
        name = line.name.take(calls.rows[rows])
        worst = name.values[int(np.bincount(name.codes, length).argmax())]
        warnings = warn("mpi_unseen", f"the archive does not say whom {worst} waits for")
    rows = rows[length >= LEAST_UNEXPLAINED_NS]
    table = columns.table(
        schemas.COMMUNICATIONS,
        len(rows),
        op=Categorical(np.zeros(len(rows), np.int64), ["unknown"]),
        name=columns.encoded([line.name.values[at] for at in line.name.codes[calls.rows[rows]]]),
        # With a number, alignment does not look for partners by timing.
        seq=np.arange(len(rows)),
        start_ns=calls.since[rows],
        end_ns=calls.end[rows],
        end_is_bound=False,
        await_start_ns=calls.since[rows],
        await_end_ns=calls.end[rows],
    )
    return table, warnings
