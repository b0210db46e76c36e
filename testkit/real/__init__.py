"""Real jobs on this machine, and what they run on."""
