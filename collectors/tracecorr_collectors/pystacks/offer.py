"""What a rank and its loader's workers hand to the agent, so that it can sample them."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import struct
import sys
import traceback
from typing import TYPE_CHECKING, Iterator

from .. import host
from . import layout
from .process import Process

if TYPE_CHECKING:
    import socket

# Workers that the agent has yet to meet wait in the rank's socket. Any more go unsampled.
# With no agent their descriptors stay in flight, and Linux lets a user have only `ulimit -n` of
# those. A loader's batches need that room, so each rank takes at most this part of it.
BACKLOG, PART_OF_LIMIT = 512, 64


class Offer:
    def __init__(self, launch: str) -> None:
        self._launch = launch
        self._listener: socket.socket | None = None
        os.register_at_fork(after_in_child=self._forget)

    def workers(self) -> int:
        """A socket that this process's workers call at. They may start before it has an agent."""
        import socket  # every Python process of the job has an Offer, and few use it

        if self._listener is None:
            self._listener = socket.socket(socket.AF_UNIX)
            with contextlib.suppress(OSError):  # any user can take the name
                self._listener.bind(self._name(os.getpid()))
                self._listener.listen(min(BACKLOG, os.sysconf("SC_OPEN_MAX") // PART_OF_LIMIT))
        return self._listener.fileno()

    def as_worker(self, rank_pid: int) -> None:
        import socket

        from ..agent.joining import own_peer

        with socket.socket(socket.AF_UNIX) as call, contextlib.suppress(OSError, LookupError):
            call.setblocking(False)
            with own_process() as (description, memory):
                call.connect(self._name(rank_pid))
                # Whoever gets the descriptor can read all our memory.
                if own_peer(call) == rank_pid:
                    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", memory)
                    call.sendmsg([description.encode()], [rights], socket.MSG_NOSIGNAL)

    def _name(self, pid: int) -> str:
        seed = f"{self._launch} {host.clock_id()} {pid}".encode()
        return "\0tracecorr-workers-" + hashlib.sha256(seed).hexdigest()[:32]

    def _forget(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()


@contextlib.contextmanager
def own_process() -> Iterator[tuple[str, int]]:
    """A line for `described`, and a descriptor of our memory. LookupError if they do not work."""
    memory = layout.open_own_memory()
    try:
        try:
            description = json.dumps([layout.own_layout(), layout.oldest_thread(memory)])
            seen = described(description, memory).stack(layout.own_thread())
        except (ValueError, AttributeError, struct.error):
            seen = None
        walked = traceback.walk_stack(sys._getframe())
        known = [(each.f_code.co_filename, line, each.f_code.co_name) for each, line in walked]
        # Only a reader that gets this very stack right is trusted with others.
        if not seen or not {*seen} <= {*known}:
            raise LookupError("the frames of Python {}.{} are not known".format(*sys.version_info))
        yield description, memory
    finally:
        os.close(memory)


def described(description: str, memory: int) -> Process:
    fields, oldest_thread = json.loads(description)
    return Process(memory, layout.Layout(*fields), oldest_thread)
