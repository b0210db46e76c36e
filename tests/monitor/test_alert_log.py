"""The record of alerts that the dashboard shows."""

import tracecorr
from tracecorr.model.report import Finding
from tracecorr.monitor import alert_log
from tracecorr_collectors.records import ALERT_LOG


def finding(kind, summary):
    return Finding(kind, "compute", None, [1], None, None, None, summary, [], "")


def test_an_alert_lasts_until_a_line_lacks_it(sample):
    report = tracecorr.analyze(sample)
    alert_log.note(sample, "a", [])
    assert not (sample / ALERT_LOG).exists()
    alert_log.note(sample, "a", [finding("straggler", "slow")])
    alert_log.note(sample, "a", [finding("straggler", "slow at a line"), finding("hang", "stuck")])
    with (sample / ALERT_LOG).open("ab") as file:
        file.write(b'{"time_s": 1e300, "launch": "a", "open": []}\n\xff{"time_s\n')
    alert_log.note(sample, "b", [finding("hang", "stuck")])
    found = [(e.told.summary, e.launch, e.closed_s is None) for e in alert_log.read(sample)]
    assert found == [("stuck", "b", True), ("slow at a line", "a", False)]
    assert tracecorr.analyze(sample) == report
