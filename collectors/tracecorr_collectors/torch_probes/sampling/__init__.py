"""Keeps to `--max-overhead` by timing collectives in only some steps."""
