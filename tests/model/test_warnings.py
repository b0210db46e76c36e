import os
from pathlib import Path

import pytest

from tracecorr.model.warnings import CATALOGUE, merge, warn_each


def test_the_gravest_come_first():
    merged = merge(warning for code in sorted(CATALOGUE) for warning in warn_each(code, ["a"]))
    severities = [warning.severity for warning in merged]
    assert severities == sorted(severities, key=["error", "warning", "info"].index)


@pytest.mark.last
@pytest.mark.skipif("WARNINGS_SEEN" not in os.environ, reason="needs the whole of .ci/run")
def test_something_raises_each_code():
    """Some test's input must have drawn each from `tracecorr.load` or `tracecorr.analyze`."""
    seen = Path(os.environ["WARNINGS_SEEN"]).read_text().split()
    assert set(CATALOGUE) - set(seen) == set()
