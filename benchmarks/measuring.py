"""The wall time and peak memory of a whole process."""

import subprocess
import sys

# Run by a small fresh process, since a child starts with its parent's peak memory.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def measured(command, env=None):
    """Its seconds, the bytes of its largest process, and its output."""
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)],
        env=env,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, figures.split())
    return seconds, peak, output
