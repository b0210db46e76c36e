"""Options of `tracecorr run` that are refused before the job starts."""

import pytest

from testkit.commands import cli


@pytest.mark.parametrize("window", ["5", "5:5", "7:3", "-1:2", "a:b"])
def test_a_bad_window_is_refused_before_the_job_starts(tmp_path, window):
    done = cli("run", "-o", tmp_path, f"--profile-steps={window}", "--", "echo", "started")
    assert (done.returncode, done.stdout) == (2, "")
    assert "A:B" in done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--hang-timeout", "-1"],
        ["--hang-timeout", "nan"],
        ["--startup-timeout", "inf"],
        ["--hang-timeout", "0", "--kill-on-hang"],
    ],
)
def test_bad_limits_are_refused(tmp_path, flags):
    done = cli("run", "-o", tmp_path / "run", *flags, "--", "true")
    assert (done.returncode, (tmp_path / "run").exists()) == (2, False)
    assert [flag for flag in flags if flag.startswith("--")][-1] in done.stderr
