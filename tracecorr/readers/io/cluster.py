"""A Dask cluster as an executor. Dask itself runs again whatever a dead worker held."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from typing import Any

from tracecorr.errors import InputError

CONNECT_S = 10


@contextlib.contextmanager
def executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'tracecorr[dask]'") from error

    def refusal(cause: str) -> InputError:
        return InputError(f"--scheduler {address}: {cause}")

    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("--scheduler is empty; give an address such as tcp://HOST:8786")
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise refusal(f"no Dask scheduler answers there ({error})") from error
    try:
        if not client.nthreads():
            print(f"tracecorr: waiting for {address} to get a worker", file=sys.stderr)
        yield client.get_executor(pure=False)
    except distributed.KilledWorker as error:
        raise refusal("one file killed each worker that read it; give them more memory") from error
    except (CancelledError, OSError, ImportError, RuntimeError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ImportError):
            raise refusal(f"it and its workers need this tracecorr installed ({cause})") from error
        if isinstance(error, CancelledError) or client.status != "running":
            raise refusal("the scheduler went away, or cancelled the work") from error
        raise refusal(f"reading there failed ({type(cause).__name__}: {cause})") from error
    finally:
        client.close()
