"""Every sample still gets the report in tests/pins. After a wanted change: `make pins`."""

import json

import pytest

import tracecorr
from testkit.paths import ROOT, SAMPLES

RUNS = sorted({log.parent.name for log in SAMPLES.glob("*/*.tclog")})


def leaves(value, path=""):
    """Each number or text by its path, so that a failure names the field."""
    if not isinstance(value, dict | list) or not value:
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, f"{path}/{key}").items()}


def loosely(leaf):
    """Sums may be taken in another order."""
    return pytest.approx(leaf, rel=1e-6, abs=1e-9) if isinstance(leaf, float) else leaf


@pytest.mark.parametrize("name", RUNS)
def test_the_report_is_the_pinned_one(name):
    pinned = leaves(json.loads((ROOT / "tests" / "pins" / f"{name}.json").read_text()))
    found = leaves(tracecorr.analyze(tracecorr.load(SAMPLES / name)).to_dict())
    assert found == {path: loosely(leaf) for path, leaf in pinned.items()}
