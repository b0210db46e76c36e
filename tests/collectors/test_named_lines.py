"""Real jobs whose verdicts end in a line. test_code_lines.py has the synthetic ones."""

import sys

import pytest

import tracecorr
from testkit.commands import record
from testkit.paths import PROGRAMS, SCRIPTS
from testkit.real.jobs import Jobs

JOB = "--steps=24", "--device-ms=6", "--rank=1"


@pytest.fixture(scope="module")
def jobs():
    with Jobs(True, "--stack-hz", "30", programs=PROGRAMS / "slow_code") as server:
        yield server


@pytest.mark.parametrize(("function", "workers"), [("compress", 0), ("decode", 1)])
def test_the_slow_function_is_named(jobs, tmp_path, function, workers):
    fault = f"--function={function}", f"--workers={workers}", "--delay-ms=100"
    result = jobs.run(2, [*JOB, *fault], tmp_path)
    found = tracecorr.analyze(tracecorr.load(tmp_path)).findings
    code = next(each for each in found if each.ranks == [1]).code[0]
    assert (code.function, code.in_worker) == (function, bool(workers))
    assert code.step_s == pytest.approx(result["delay_s"], rel=0.3)


def test_a_hang_in_data_has_the_workers_line_at_once_and_at_the_end(tmp_path):
    job = sys.executable, SCRIPTS / "stuck_worker.py", tmp_path / "store"
    flags = "--hang-timeout", 2, "--kill-on-hang"
    said = " ".join(record(tmp_path / "run", *job, flags=flags, check=False).stderr.split())
    live, _, closing = said.partition("ending the hung job")
    assert "waiting for a worker that is at read_shard" in live
    assert "waiting for a worker that is at read_shard" in closing
    (code,) = tracecorr.analyze(tmp_path / "run").findings[0].code
    assert (code.function, code.in_worker) == ("read_shard", True)
