import functools
import os
import shutil
import signal

import pytest
from hypothesis import settings

import tracecorr
from testkit.paths import SAMPLES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the jobs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Their jobs must keep a pace, which a test beside them would disturb.
ALONE = (
    "agent closing counters distributed_jobs hangs hosts kill_on_hang live mpi named_lines "
    "own_timeout profiling rotation speakers stack_sampling training_loops wrapper"
)
# They sit out timeouts and pauses, or wait for a browser, which takes too long for `make test`.
WAITING = (
    "agent asking budget closing dashboard distributed_jobs forms_and_links hangs hosts "
    "kill_on_hang live long_runs mpi named_lines out_of_memory own_timeout profiling refreshes "
    "rotation running_jobs speakers stack_sampling views_in_browser"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in ALONE.split() or item.get_closest_marker("gpu"):
            item.add_marker("alone")
        if item.path.stem.removeprefix("test_") in WAITING.split():
            item.add_marker("waiting")


@pytest.fixture
def sample(tmp_path):
    """A copy, free to damage, of a recorded DDP job whose rank 2 loads data slowly."""
    return shutil.copytree(SAMPLES / "ddp-slow-data", tmp_path / "run")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACECORR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _note_warnings():
    """Lists the code of each warning that any test is given, for model/test_warnings.py."""

    def noting(function):
        @functools.wraps(function)
        def call(*arguments, **options):
            answer = function(*arguments, **options)
            with open(os.environ["WARNINGS_SEEN"], "a") as file:
                file.writelines(f"{warning.code}\n" for warning in answer.warnings)
            return answer

        return call

    with pytest.MonkeyPatch.context() as patch:
        if "WARNINGS_SEEN" in os.environ:
            patch.setattr(tracecorr, "load", noting(tracecorr.load))
            patch.setattr(tracecorr, "analyze", noting(tracecorr.analyze))
        yield
