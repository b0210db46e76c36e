"""Timing probes over UDP. The fastest round trip of a burst bounds two clocks' offset."""

from __future__ import annotations

import contextlib
import os
import random
import socket
import struct
from time import monotonic_ns
from typing import Any, Callable, Sequence, Tuple

from .. import records
from .signing import TAG_SIZE, is_signed, signed

BURST = 32
ANSWER_LIMIT_NS = 200_000_000
# Rounds come often at first, so that a short job has samples too.
FIRST_PERIOD_NS = 200_000_000
LAST_PERIOD_NS = 5_000_000_000

_ASK, _ANSWER = 1, 2
# Kind, nonce, the answerer's clock, its times of receipt and reply. A question is as long as its
# answer, so nobody can use an agent to multiply traffic.
_BODY = struct.Struct("<B8s8sqq")

Address = Tuple[Any, ...]
# The other clock, and a reading of ours and of theirs at the same instant, give or take a bound.
Reading = Tuple[bytes, int, int, int]


class Prober:
    """Probes its peers one after another, and answers whoever holds the job's secret."""

    def __init__(
        self,
        link: socket.socket,
        secret: bytes,
        clock: str,
        peers: Sequence[Address],
        record: Callable[[Reading], None],
    ) -> None:
        link.setblocking(False)
        self._link, self._secret, self._peers, self._record = link, secret, peers, record
        self._clock = records.clock_digest(clock)
        self._waiting: list[Address] = []
        self._nonce, self._sent, self._left = b"", 0, 0
        self._best: Reading | None = None
        self._began = self._next_round = monotonic_ns()

    def tick(self) -> float:
        """Does what is due, and gives the seconds until more is."""
        now = monotonic_ns()
        if self._waiting and now >= self._sent + ANSWER_LIMIT_NS:
            self._next_peer()
        elif not self._waiting and now >= self._next_round:
            period = min(max(FIRST_PERIOD_NS, (now - self._began) // 10), LAST_PERIOD_NS)
            # Jittered, so that it cannot beat against the job's steps.
            self._next_round = now + int(period * random.uniform(0.7, 1.3))
            self._waiting, self._left = list(self._peers), BURST
            self._ask()
        due = self._sent + ANSWER_LIMIT_NS if self._waiting else self._next_round
        return max(due - now, 0) / 1e9

    def _next_peer(self) -> None:
        """Ends the burst: it is complete, or its answer is overdue."""
        if self._best is not None:
            self._record(self._best)
        self._waiting, self._left, self._best = self._waiting[1:], BURST, None
        self._ask()

    def receive(self) -> None:
        try:
            packet, sender = self._link.recvfrom(_BODY.size + TAG_SIZE + 1)
        except OSError:
            return
        now = monotonic_ns()
        if len(packet) != _BODY.size + TAG_SIZE or not is_signed(self._secret, packet):
            return
        kind, nonce, clock, received, replied = _BODY.unpack_from(packet)
        if kind == _ASK:
            self._send(_BODY.pack(_ANSWER, nonce, self._clock, now, monotonic_ns()), sender)
        if kind != _ANSWER or nonce != self._nonce or not self._waiting:
            return
        bound = max(now - self._sent - (replied - received), 0) // 2
        if self._best is None or bound < self._best[3]:
            self._best = clock, (self._sent + now) // 2, (received + replied) // 2, bound
        self._left -= 1
        if self._left:
            self._ask()
        else:
            self._next_peer()

    def _ask(self) -> None:
        if self._waiting:
            self._nonce = os.urandom(8)
            self._sent = monotonic_ns()  # before signing, as the answerer's time is
            self._send(_BODY.pack(_ASK, self._nonce, b"", 0, 0), self._waiting[0])

    def _send(self, body: bytes, address: Address) -> None:
        with contextlib.suppress(OSError):  # a firewall may refuse outright
            self._link.sendto(signed(self._secret, body), address)
