"""Runs a command that may not trace processes or read theirs, as in many containers. x86-64."""

import ctypes
import errno
import os
import struct
import sys

PTRACE, PROCESS_VM_READV = 101, 310
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER = 22, 38, 2

rules = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 2, 0, PTRACE),
    (JUMP_IF_EQUAL, 1, 0, PROCESS_VM_READV),
    (RETURN, 0, 0, ALLOW),
    (RETURN, 0, 0, FAIL | errno.EPERM),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program, libc = struct.pack("HP", len(rules), ctypes.addressof(code)), ctypes.CDLL(None)
if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(PR_SET_SECCOMP, FILTER, program, 0, 0):
    sys.exit("no seccomp filter can be set here")
os.execvp(sys.argv[1], sys.argv[1:])
