"""Hangs and crashes."""
