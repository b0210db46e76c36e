from testkit.paths import ROOT
from tracecorr.model.warnings import CATALOGUE, merge, warn_each


def test_the_gravest_come_first():
    merged = merge(warning for code in sorted(CATALOGUE) for warning in warn_each(code, ["a"]))
    severities = [warning.severity for warning in merged]
    assert severities == sorted(severities, key=["error", "warning", "info"].index)


def test_something_raises_each_code():
    files = [path for part in ("tracecorr", "collectors") for path in (ROOT / part).rglob("*.py")]
    source = "".join(path.read_text("utf-8") for path in files if path.name != "warnings.py")
    assert [code for code in CATALOGUE if f'"{code}"' not in source] == []
