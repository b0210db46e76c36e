"""How a process ended, learnt without being its parent."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct

from .. import host

_EXITING = 0x4  # PF_EXITING
_FLAGS, _EXIT_CODE = 6, 49
# From Linux 6.15, a process's descriptor keeps its status after its parent has reaped it.
_PIDFD_GET_INFO, _INFO_EXIT = 0xC040FF0B, 0x8
_INFO = struct.Struct("<Q52xi")
# From Linux 6.16, a socket gives its peer's descriptor even if that process is already reaped.
_SO_PEERPIDFD = 77


def handle(pid: int, connection: socket.socket) -> int | None:
    """A descriptor that becomes readable when the process at the other end ends."""
    with contextlib.suppress(OSError):
        return connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    with contextlib.suppress(OSError, AttributeError):
        return os.pidfd_open(pid)
    return None


def status(pid: int, descriptor: int | None) -> int | None:
    """The exit status, or minus the signal. None if the process lives or it is too late to tell."""
    fields = host.stat(pid)
    if len(fields) > _EXIT_CODE and int(fields[_FLAGS]) & _EXITING:
        return _decoded(int(fields[_EXIT_CODE]))
    if descriptor is not None:
        with contextlib.suppress(OSError):
            asked = _INFO.pack(_INFO_EXIT, 0)
            given, code = _INFO.unpack(fcntl.ioctl(descriptor, _PIDFD_GET_INFO, asked))
            return _decoded(code) if given & _INFO_EXIT else None
    return None


def _decoded(code: int) -> int:
    return -os.WTERMSIG(code) if os.WIFSIGNALED(code) else os.WEXITSTATUS(code)
