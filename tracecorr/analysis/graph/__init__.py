"""A job as work, waits and transfers."""
