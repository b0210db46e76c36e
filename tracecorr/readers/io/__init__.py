"""Bytes, text, the cache and the workers, for readers of any format."""
