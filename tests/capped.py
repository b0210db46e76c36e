"""The command line under a cap on memory and on CPU time."""

from helpers import TRACECORR, execute


def capped(*arguments, memory="-d 600", seconds=20, **options):
    """`memory` is a flag of ulimit, and MiB."""
    flag, size = memory.split()
    caps = f'ulimit {flag} {int(size) << 10}; ulimit -t {seconds}; ulimit -c 0; exec "$@"'
    return execute("bash", "-c", caps, "bash", *TRACECORR, *arguments, **options)
