"""Hangs and crashes. `status.judge` decides what became of a job, and the rest who is at fault."""
