"""Plants secrets in real jobs, and searches all that tracecorr stores and shows."""

import json
import re
import sys
from random import Random

from plotly.offline import get_plotlyjs

import tracecorr
from testkit import planted
from testkit.commands import cli, record
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import records

JOB = """
import json, os, sys, time, tracecorr
given = json.loads(os.environ["PLANTED"])
class Faulty:
    def __str__(self): raise ValueError(given["fault"])
for step in range(12):
    with tracecorr.phase(given["phase"]): time.sleep(0.002)
    tracecorr.log(**{given["metric"]: 1.0, given["skipped"]: "text"})
    tracecorr.step()
with tracecorr.phase(Faulty()): pass
sys.excepthook = lambda *_: None  # Python's own traceback is not tracecorr's to mask
raise RuntimeError(given["error"])
"""


def contents(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        data = path.read_bytes()
        if path.suffix == records.LOG_SUFFIX:  # each record of a note ends in a byte of its own
            data = b"".join(data[at : at + 31] for at in range(0, len(data), 32))
        yield data.decode(errors="replace")


def shown(out, run, other):
    out.mkdir()
    for arguments in (
        ["analyze", run, "--html", out / "report.html"],
        ["analyze", run, "--json"],
        ["compare", run, other],
        ["export", run, "--to", "csv", "-o", out / "tables"],
        ["export", run, "--to", "perfetto", "-o", out / "trace.json"],
    ):
        done = cli(*arguments, check=True, env={"COLUMNS": "10000"})
        yield done.stdout + done.stderr
    yield from contents(out)


def test_no_planted_secret_is_in_any_file_or_output(tmp_path):
    random, secrets, texts = Random(0), [], []

    def plant(make):
        text, hidden = make(random)
        secrets.extend(hidden)
        return text

    def sentences(count):
        return "; ".join(plant(planted.sentence) for _ in range(count))

    (tmp_path / "job.py").write_text(JOB)
    for name in "ab":
        arguments = [each for _ in range(40) for each in (*plant(planted.arguments), "--next")]
        given = {use: sentences(1) for use in ("phase", "metric", "skipped", "fault")}
        env = {f"NCCL_PLUGIN_{number}": sentences(1) for number in range(20)}
        env["PLANTED"] = json.dumps({**given, "error": "It broke: " + sentences(8)})
        secrets.append(planted.password(random))
        env["TORCH_HUB_API_KEYS"] = secrets[-1]
        command = [sys.executable, tmp_path / "job.py", *arguments]
        done = record(tmp_path / name, *command, env={**env, "COLUMNS": "10000"}, check=False)
        assert "It broke" in done.stderr and "annotations probe is off" in done.stderr
        texts += [done.stdout + done.stderr, *contents(tmp_path / name)]
    texts += shown(tmp_path / "out", tmp_path / "a", tmp_path / "b")
    # By chance, Plotly's script may hold any six characters, and a time any six digits.
    text = "\n".join(texts).replace(get_plotlyjs(), "")
    assert not [piece for piece in planted.leaked(secrets, text) if re.search("[A-Za-z]", piece)]
    assert not [number for number in re.findall(r"\d{12}", " ".join(secrets)) if number in text]


def test_a_variable_mistaken_for_the_command_is_not_echoed(tmp_path):
    done = record(tmp_path, "HF_TOKEN=hunter2", sys.executable, check=False)
    assert done.returncode == 127
    assert "cannot run HF_TOKEN=***" in done.stderr


def test_what_an_earlier_version_stored_is_masked_when_read(sample):
    url = "postgres://me:hunter2/a@db/x"
    for path in sample.glob("manifest-*.json"):
        command = ["train.py", "--api_keys", "hunter2"]
        path.write_text(json.dumps({**json.loads(path.read_text()), "command": command}))
    for path in sample.glob("rank*.tclog"):
        log, data = Log(path), path.read_bytes()
        end = int(log.records()[records.EXIT]["time"][-1])
        process = {**log.process, "environment": {"NCCL_STORE": url}}
        error = {"note": "exception", "time_ns": end, "type": "OSError", "text": url, "frames": []}
        warning = {"note": "warning", "code": "probe_off", "detail": url}
        notes = b"".join(map(records.note, [process, error, warning]))
        path.write_bytes(data[:32] + notes + data[32:])
    for path in sample.glob("exit-*.json"):
        path.write_text('{"status": 1}')
    for path in sample.glob("agent*.tclog"):  # it saw the ranks exit with success
        path.unlink()
    manifest = tracecorr.load(sample).manifest
    assert manifest["command"] == ["train.py", "--api_keys", "***"]
    assert manifest["environment"] == {"NCCL_STORE": "postgres://***"}
    report = cli("analyze", sample, "--json").stdout
    assert "OSError: postgres://***" in report
    assert "hunter2" not in report
