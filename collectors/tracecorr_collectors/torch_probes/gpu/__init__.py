"""Probes of a rank that trains on a GPU, whose host runs ahead of it.

None of this waits for the GPU. docs/recording.md explains the method.
"""
