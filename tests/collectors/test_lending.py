"""`import tracecorr` in a job whose environment lacks it."""

import os
import sys

import pytest

import tracecorr
from testkit.commands import execute, record

SCRIPT = """
import importlib.util, pickle, tracecorr
from tracecorr import keras_callback, log
for batch in pickle.loads(pickle.dumps(tracecorr.BucketSampler([3, 1, 2, 5, 4, 6], 2))):
    with tracecorr.phase("data"):
        log(accuracy=len(batch))
    tracecorr.step()
print(importlib.util.find_spec("numpy"), tracecorr.__version__)
"""


@pytest.fixture
def bare(tmp_path):
    """TRACECORR_JOB_PYTHON may name another Python, such as the oldest that a job may have."""
    base = os.environ.get("TRACECORR_JOB_PYTHON", sys.executable)
    execute(base, "-m", "venv", "--without-pip", tmp_path / "bare", check=True)
    python = tmp_path / "bare" / "bin" / "python"
    assert execute(python, "-c", "import tracecorr", cwd=tmp_path).returncode
    return python


def test_annotations_are_recorded_and_our_other_packages_stay_hidden(tmp_path, bare):
    done = record(tmp_path / "run", bare, "-c", SCRIPT, cwd=tmp_path, report=False)
    assert done.stdout == f"None {tracecorr.__version__}\n"
    steps = tracecorr.summarize(tracecorr.load(tmp_path / "run"))
    assert steps["accuracy"].tolist() == [2, 2, 2]
    assert steps["data_s"].sum() > 0


@pytest.mark.parametrize(
    "code",
    ["import tracecorr; tracecorr.load", "from tracecorr import analyze", "import tracecorr.api"],
)
def test_the_rest_asks_for_an_install(tmp_path, bare, code):
    done = record(tmp_path / "run", bare, "-c", code, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert f"install tracecorr for {bare}" in done.stderr


def test_the_jobs_own_tracecorr_wins(tmp_path, bare):
    own = next(tmp_path.glob("bare/lib/*/site-packages")) / "tracecorr"
    own.mkdir()
    (own / "__init__.py").write_text("MINE = 1")
    code = (
        "import importlib.util, tracecorr\n"
        "print(tracecorr.MINE, importlib.util.find_spec('tracecorr.training'))"
    )
    assert record(tmp_path / "run", bare, "-c", code, cwd=tmp_path).stdout == "1 None\n"
