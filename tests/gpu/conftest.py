import contextlib

import pytest

import tracecorr
from testkit.real import gpus
from testkit.real.jobs import Jobs

STEPS, SINCE = 16, 8


class Bed:
    """Runs layout_job.py on four ranks."""

    def __init__(self, name, tmp_path_factory, stack):
        self.name, self.is_simulated = name, name != gpus.HARDWARE
        self._folders, self._stack, self._servers = tmp_path_factory, stack, {}

    def run(self, job, recorded=True, **settings):
        """The job's own figures, and its recording."""
        if recorded not in self._servers:
            server = Jobs(recorded, gpu_python=gpus.python(self.name))
            self._servers[recorded] = self._stack.enter_context(server)
        folder = self._folders.mktemp("run") if recorded else None
        arguments = ["--steps", STEPS, "--since", SINCE, *job.split()]
        places = [{"env": settings}] * gpus.RANKS
        result = self._servers[recorded].run(gpus.RANKS, arguments, folder, places)
        return result, folder and tracecorr.load(folder)


def _bed(name, tmp_path_factory):
    if reason := gpus.unavailable(name):
        pytest.skip(reason)
    with contextlib.ExitStack() as stack:
        yield Bed(name, tmp_path_factory, stack)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(gpus.NEWEST, marks=pytest.mark.cuda),
        pytest.param(gpus.HARDWARE, marks=pytest.mark.gpu),
    ],
)
def bed(request, tmp_path_factory):
    """The stand-in, and then real GPUs."""
    yield from _bed(request.param, tmp_path_factory)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    yield from _bed(gpus.NEWEST, tmp_path_factory)


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    yield from _bed(gpus.OLDEST, tmp_path_factory)
