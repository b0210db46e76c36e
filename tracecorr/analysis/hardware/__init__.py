"""Counters, GPUs, operators and bandwidth."""
