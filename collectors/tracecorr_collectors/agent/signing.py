"""Agents act only on what is signed with their job's secret."""

import hashlib
import hmac

TAG_SIZE = 16


def signed(key: bytes, body: bytes) -> bytes:
    return body + hashlib.blake2s(body, key=key, digest_size=TAG_SIZE).digest()


def is_signed(key: bytes, packet: bytes) -> bool:
    return hmac.compare_digest(signed(key, packet[:-TAG_SIZE]), packet)
