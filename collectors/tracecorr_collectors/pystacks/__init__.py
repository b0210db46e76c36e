"""Reads a process's Python stacks from outside, so that it neither stops nor needs the GIL.

Any process may open its own /proc/self/mem. A rank hands that descriptor to its host's agent,
with the layout of its interpreter, so nobody needs the right to trace it.
"""
