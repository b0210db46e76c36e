"""One process on each host, outside the ranks, that samples counters, probes clocks, sees hangs."""
