"""What `--auto-profile` adds to a finding, from synthetic GPU traces."""

import gzip
import json

import pytest

import tracecorr
from testkit.simulated.programs import ddp, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr.model.profiles import Profile, RankProfile
from tracecorr.monitor.auto_profile import evidence
from tracecorr.monitor.open_findings import Open


@pytest.fixture
def said(tmp_path):
    """Rank 1's backward takes 15 ms longer. This gives the evidence for a delay of any size."""
    traces.write(tmp_path, Simulation(2, 8, ddp(2, slow([1], "backward", 15))))
    (finding,) = tracecorr.analyze(tmp_path).findings
    files = sorted(tmp_path.iterdir())
    ranks = [RankProfile(at, None, str(file), True, [0, 7], None) for at, file in enumerate(files)]
    return lambda ms: evidence(tmp_path, Open(finding, extra_ns=ms * 1e6), Profile([0, 7], ranks))


def test_the_kernel_that_holds_the_delay_is_named(said):
    lines = said(15)
    assert lines[0].startswith("In a profile of steps 0-7, ")
    assert any("backward_kernel takes" in line for line in lines)


def test_a_small_difference_is_not_given_as_the_reason(said):
    (line,) = said(400)
    assert line.endswith("no kernel or operator accounts for rank 1's delay.")


def test_the_hosts_operators_do_not_stand_in_for_missing_kernels(said, tmp_path):
    for file in tmp_path.iterdir():
        trace = json.loads(gzip.decompress(file.read_bytes()))
        trace["traceEvents"] = [e for e in trace["traceEvents"] if e.get("cat") != "kernel"]
        file.write_bytes(gzip.compress(json.dumps(trace).encode()))
    (line,) = said(15)
    assert "holds no GPU kernels" in line
