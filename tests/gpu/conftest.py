import contextlib
import functools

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
        folder = self._folders.mktemp("run") if recorded else None
        return self.run_into(folder, gpus.RANKS, job, **settings), folder and tracecorr.load(folder)

    def run_into(self, folder, ranks, job, **settings):
        """With no folder, it is not recorded."""
        if (recorded := folder is not None) not in self._servers:
            server = Jobs(recorded, gpu_python=gpus.python(self.name))
            self._servers[recorded] = self._stack.enter_context(server)
        arguments = ["--steps", STEPS, "--since", SINCE, *job.split()]
        return self._servers[recorded].run(ranks, arguments, folder, [{"env": settings}] * ranks)


@pytest.fixture(scope="session")
def beds(tmp_path_factory):
    """Gives the bed of a name. Each is made once, as importing torch takes longer than a job."""

    @functools.cache
    def bed_of(name):
        if reason := gpus.unavailable(name):
            pytest.skip(reason)
        return Bed(name, tmp_path_factory, stack)

    with contextlib.ExitStack() as stack:
        yield bed_of


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(gpus.NEWEST, marks=pytest.mark.cuda),
        pytest.param(gpus.HARDWARE, marks=pytest.mark.gpu),
    ],
)
def bed(request, beds):
    """The stand-in, and then real GPUs."""
    return beds(request.param)


@pytest.fixture
def stand_in(beds):
    return beds(gpus.NEWEST)


@pytest.fixture
def oldest(beds):
    return beds(gpus.OLDEST)
