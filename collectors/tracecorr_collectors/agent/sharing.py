"""Agents tell one of them whether their ranks are silent, and if so what is pending there.

That one alerts its wrapper once every host is silent, so one wrapper speaks and needs no shared
folder. An agent that cannot reach it alerts its own.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import json
import os
import socket
import struct
import threading
import time
import zlib
from typing import Any, Callable, Dict, Optional

from ..alarms import Alarms

PATIENCE_S = 5.0
# A follower that has not called for this long is taken to be gone.
GONE_AFTER_S = 45.0
_TAG = 16
_LENGTH = struct.Struct("<I")

# Gives the excerpts of this host's logs by file name. None while its ranks advance.
Pending = Optional[Callable[[], Dict[str, bytes]]]


class Leader:
    def __init__(self, listener: socket.socket, secret: bytes, alarms: Alarms) -> None:
        self._listener, self._secret, self._alarms = listener, secret, alarms
        # When each follower last called, and the files that it shared.
        self._followers: dict[str, tuple[float, list[str]]] = {}
        threading.Thread(target=self._serve, daemon=True).start()

    def confer(self, pending: Pending) -> bool:
        """Whether to alert this host's wrapper."""
        now = time.monotonic()
        return pending is not None and all(
            files or now - called > GONE_AFTER_S for called, files in list(self._followers.values())
        )

    def _serve(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            with connection, contextlib.suppress(OSError):
                connection.settimeout(PATIENCE_S)
                challenge = os.urandom(_TAG)
                connection.sendall(challenge)
                key = self._secret + challenge
                _send(connection, key, self._hear(_receive(connection, key)))

    def _hear(self, message: dict[str, Any]) -> dict[str, bool]:
        files = self._followers.get(message["from"], (0.0, []))[1]
        if not message["silent"] or message["files"]:
            for name in files:
                self._alarms.withdraw(name)
            files = [
                self._alarms.share(name, base64.b64decode(content))
                for name, content in message["files"].items()
            ]
        self._followers[message["from"]] = time.monotonic(), files
        return {"kill": self._alarms.kill_ordered()}


class Follower:
    def __init__(self, leader: tuple[str, int], secret: bytes, alarms: Alarms) -> None:
        self._leader, self._secret, self._alarms = leader, secret, alarms
        self._name = os.urandom(8).hex()
        self._shared = False
        self._files: dict[str, str] = {}
        self._reached = float("-inf")

    def confer(self, pending: Pending) -> bool:
        """Whether to alert this host's wrapper."""
        if pending is None:
            self._shared, self._files = False, {}
        elif not self._shared and not self._files:
            self._files = {name: base64.b64encode(log).decode() for name, log in pending().items()}
        message = {"from": self._name, "silent": pending is not None, "files": self._files}
        # While ranks advance, a firewall that drops our calls must not slow the watch.
        patience = PATIENCE_S if pending else PATIENCE_S / 25
        with contextlib.suppress(OSError), socket.create_connection(self._leader, patience) as link:
            key = self._secret + _read(link, _TAG)
            _send(link, key, message)
            if _receive(link, key)["kill"] and pending is not None:
                self._alarms.order_kill()
            self._shared, self._files = pending is not None, {}
            self._reached = time.monotonic()
        return pending is not None and time.monotonic() - self._reached > GONE_AFTER_S


def _signed(key: bytes, body: bytes) -> bytes:
    return body + hashlib.blake2s(body, key=key, digest_size=_TAG).digest()


def _send(link: socket.socket, key: bytes, message: dict[str, Any]) -> None:
    body = zlib.compress(json.dumps(message).encode(), 1)
    # The length is signed too, so that a stranger cannot make us read much.
    link.sendall(_signed(key, _LENGTH.pack(len(body))) + _signed(key, body))


def _receive(link: socket.socket, key: bytes) -> dict[str, Any]:
    def verified(length: int) -> bytes:
        packet = _read(link, length + _TAG)
        if not hmac.compare_digest(_signed(key, packet[:length]), packet):
            raise ConnectionError("not an agent of this job")
        return packet[:length]

    return dict(json.loads(zlib.decompress(verified(*_LENGTH.unpack(verified(_LENGTH.size))))))


def _read(link: socket.socket, length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        piece = link.recv(min(length - len(data), 1 << 20))
        if not piece:
            raise ConnectionError("closed early")
        data += piece
    return bytes(data)
