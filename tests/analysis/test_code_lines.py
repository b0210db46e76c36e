"""The lines of code behind a finding, on synthetic jobs whose steps take half a second."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import tracecorr
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.growing import Growing
from testkit.simulated.lockstep import Lockstep, Sampling
from testkit.writers.stacks import INSTALLED, PYTHON, frames, in_loop, stacked_run_folder
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.diagnosis import diagnose
from tracecorr.loading import Opened
from tracecorr.model.frames import own_frame
from tracecorr.model.histories import Frame
from tracecorr.monitor import windows
from tracecorr.monitor.archive import form, summaries
from tracecorr.monitor.summary import summarise
from tracecorr.readers.formats.recorded import agents
from tracecorr.readers.formats.recorded.index import RECORD
from tracecorr.readers.source import Source
from tracecorr.reports import diagnosis, flames
from tracecorr_collectors import records

CALLBACK = "hooks.py:5:on_step_end train.py:88:log_histograms"
QUEUE = f"{INSTALLED}/torch/utils/data/dataloader.py:9:_get_data {PYTHON}/queue.py:7:get"
WORKER = f"{INSTALLED}/torch/utils/data/_utils/worker.py:3:_worker_loop data.py:10:__getitem__"


def planted(folder, slow=CALLBACK, phase="optimizer", ms=100, rank=2, since=0, **how):
    """`slow` is the stack below the loop's, or a function from the milliseconds left to that."""
    steps, usual, loop = how.pop("steps", 100), how.pop("usual", ""), how.pop("loop", in_loop)
    added = np.zeros((steps, 4))
    added[since:, slice(None) if rank is None else rank] = (
        np.reshape(ms, (-1, 1)) if rank is None else ms
    )

    def code(rank, step, name, left_ms):
        if name == phase and left_ms < added[step, rank]:
            return f"{loop(name)} {slow(left_ms) if callable(slow) else slow}"
        return f"{loop(name)} {usual}"

    def vary(action, ms):
        return ms + added if action.name == phase else ms

    job = Lockstep("ddp", 4, steps, vary, ["logging", "checkpoint"], how.pop("sampling", None))
    stacked_run_folder(job, folder, code, **how)
    return folder


def worst(folder, **how):
    return tracecorr.analyze(tracecorr.load(folder, **how)).findings[0]


def named(finding):
    return [(each.function, each.line) for each in finding.code]


@pytest.mark.parametrize("phase", ["data", "forward", "optimizer", "logging"])
def test_a_straggler_ends_in_its_line(tmp_path, phase):
    finding = worst(planted(tmp_path, f"{CALLBACK} {INSTALLED}/numpy/hist.py:4:histogram", phase))
    (code,) = finding.code
    assert (code.file, code.line, code.function) == ("/job/train.py", 88, "log_histograms")
    assert (code.step_s, code.peers_step_s) == (pytest.approx(0.1, rel=0.02), 0)
    assert finding.summary.endswith(
        "train.py:88 log_histograms, 100 ms a step here and none on the others."
    )
    assert "inside numpy/hist.py:4 histogram, and is called from hooks.py:5" in finding.evidence[0]
    assert "run again" not in finding.advice


def test_a_slowdown_is_set_against_the_earlier_steps(tmp_path):
    finding = worst(planted(tmp_path, rank=None, since=50))
    assert (finding.kind, named(finding)) == ("slowdown", [("log_histograms", 88)])
    assert finding.code[0].step_s == pytest.approx(0.1, rel=0.02)


def test_what_all_ranks_always_do_has_no_peers(tmp_path):
    finding = worst(planted(tmp_path, phase="checkpoint", ms=300, rank=None))
    assert (finding.kind, named(finding)) == ("inefficiency", [("log_histograms", 88)])
    assert finding.code[0].peers_step_s is None


def test_a_helper_that_all_ranks_use_gives_way_to_its_caller(tmp_path):
    helper = "utils.py:3:norm"
    planted(tmp_path, f"{CALLBACK} {helper}", usual=f"model.py:7:forward {helper}")
    assert named(worst(tmp_path)) == [("log_histograms", 88)]


def test_a_function_has_the_time_of_all_its_lines_and_helpers(tmp_path):
    def slow(ms):
        inner = (
            "train.py:89:log train.py:3:flatten" if ms < 30 else f"train.py:{87 + (ms < 80)}:log"
        )
        return f"hooks.py:5:on_step_end {inner}"

    finding = worst(planted(tmp_path, slow, hz=30))
    assert named(finding) == [("log", 88)]
    assert finding.code[0].step_s == pytest.approx(0.1, rel=0.02)


def test_two_slow_functions_are_both_named(tmp_path):
    finding = worst(
        planted(tmp_path, lambda ms: "a.py:1:first" if ms < 70 else "b.py:2:second", hz=30)
    )
    assert named(finding) == [("first", 1), ("second", 2)]
    assert [each.step_s for each in finding.code] == pytest.approx([0.07, 0.03], abs=0.01)


def test_training_code_that_is_installed_is_the_users(tmp_path):
    def loop(name):
        inner = in_loop(name).split()[1]
        return f"/env/bin/train:8:<module> {INSTALLED}/ours/cli.py:4:run {INSTALLED}/ours/{inner}"

    slow = f"{INSTALLED}/ours/hooks.py:88:upload {INSTALLED}/wandb/sdk.py:9:log"
    finding = worst(planted(tmp_path, slow, loop=loop))
    assert "ours/hooks.py:88 upload," in finding.summary


@pytest.mark.parametrize("rank", [2, None])
def test_slow_data_is_in_the_worker_and_never_in_the_queue(tmp_path, rank):
    def worker(own, *_):
        return f"{WORKER} data.py:40:decode" if rank in (own, None) else None

    finding = worst(planted(tmp_path, QUEUE, "data", 300, rank, worker=worker))
    assert (named(finding), finding.code[0].in_worker) == ([("decode", 40)], True)
    assert finding.code[0].step_s == pytest.approx(0.8, rel=0.05)
    assert worst(planted(tmp_path, QUEUE, "data", 300, rank)).code == []


@pytest.mark.parametrize(
    "how",
    [
        {"hz": 0.2},
        {"slow": "model.py:7:forward", "usual": "model.py:7:forward", "phase": "forward"},
    ],
    ids=["few samples", "slower hardware"],
)
def test_no_line_is_named_without_evidence(tmp_path, how):
    finding = worst(planted(tmp_path, **how))
    assert (finding.ranks, finding.code) == ([2], [])


def staged(folder, slow, ms):
    """Four stages with code of their own, and two replicas of each. The slow ranks are slower in
    that code, unless they are given a line."""

    def code(rank, step, name, left_ms):
        late = slow.get(rank) if name == "forward" and left_ms < ms else ""
        return f"{in_loop(name)} {late or f'model.py:{rank // 2}:stage_{rank // 2}'}"

    def vary(action, time):
        return time + ms * np.isin(action.ranks, list(slow)) if action.name == "forward" else time

    stacked_run_folder(Lockstep("pipeline", 8, 100, vary), folder, code, hz=30)
    return worst(folder)


@pytest.mark.parametrize("ranks", [[0, 6], [6, 7]])
def test_the_usual_code_of_another_stage_is_no_cause(tmp_path, ranks):
    finding = staged(tmp_path, dict.fromkeys(ranks), 20)
    assert (finding.ranks, finding.code) == (ranks, [])


def test_slow_ranks_in_two_stages_have_their_line(tmp_path):
    finding = staged(tmp_path, dict.fromkeys([0, 6], CALLBACK), 20)
    assert (finding.ranks, named(finding)) == ([0, 6], [("log_histograms", 88)])


@pytest.mark.parametrize("sampled", [[2], [0, 2]])
def test_a_peer_without_samples_is_not_one_that_runs_nothing(tmp_path, sampled):
    """All ranks' workers read alike, and only one's also decode."""

    def vary(action, ms):
        return ms + 300 * (action.ranks == 2) if action.name == "data" else ms

    def code(rank, step, name, ms):
        return rank in sampled and f"{in_loop(name)} {QUEUE * (name == 'data')}"

    def worker(rank, step, name, ms):
        line = "40:decode" if step % 5 < 2 else "30:read"
        return (rank == 2 or (rank in sampled and step % 5 >= 2)) and f"{WORKER} data.py:{line}"

    stacked_run_folder(Lockstep("ddp", 4, 100, vary), tmp_path, code, worker)
    assert named(worst(tmp_path)) == [("decode", 40)] * (len(sampled) - 1)


def test_untimed_steps_lend_their_samples(tmp_path):
    planted(tmp_path, phase="backward", ms=60, steps=300, hz=2, sampling=Sampling(10, 0, 0.01))
    finding = worst(tmp_path)
    assert named(finding) == [("log_histograms", 88)]
    assert finding.code[0].step_s == pytest.approx(0.12, rel=0.2)


def test_a_name_from_the_job_stays_text(tmp_path):
    planted(tmp_path, "[red]a.py:1:\x1b[2J[/]")
    printed = cli("analyze", tmp_path, check=True).stdout
    assert "[red]a.py:1" in printed
    assert "\x1b" not in printed


def test_folded_stacks_add_up_to_the_phases_time(tmp_path):
    job = Attribution(tracecorr.load(planted(tmp_path)))
    found = diagnose(job)
    folded = flames.folded(job, found, diagnosis.report(job, found).findings[0])
    assert sum(folded.culprit.values()) == pytest.approx(0.125)
    assert sum(folded.peers.values()) == pytest.approx(0.025)
    assert max(folded.culprit, key=folded.culprit.get)[-1].function == "log_histograms"


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"rank": None, "since": 120},
        {"rank": None, "ms": np.linspace(0, 200, 240), "phase": "logging"},
    ],
    ids=["a straggler", "a jump between windows", "a creep"],
)
def test_a_long_run_keeps_its_line(tmp_path, how):
    source = Source([planted(tmp_path, steps=240, **how)], may_fork=False)
    assert named(windows.analysed(source, 40).report.findings[0]) == [("log_histograms", 88)]


def test_a_stored_summary_keeps_its_line(tmp_path):
    opened = Opened(Source([planted(tmp_path)], may_fork=False))
    *parts, last = (summarise(opened.window(range(at, at + 34))) for at in (0, 34, 68))
    stored = summaries.stored(summaries.joined(None, parts), None)
    content = msgspec.json.encode(stored, enc_hook=lambda number: number.item())
    past = msgspec.json.decode(content, type=form.Stored)
    (finding,) = (
        summaries.joined(past, [replace(last, sightings=[])]).report(lambda *_: None).findings
    )
    assert named(finding) == [("log_histograms", 88)]
    assert finding.summary.count("log_histograms") == 1


@pytest.mark.parametrize("rank", [2, None])
def test_an_alert_has_the_line(tmp_path, rank):
    planted(tmp_path, ms=250, rank=rank, since=40, steps=80)
    alert = Growing(tmp_path, tmp_path / "growing").to_the_end(2)[0].alert
    assert "train.py:88 log_histograms" in alert.text
    assert alert.to_dict()["finding"]["code"][0]["line"] == 88


def test_some_steps_have_the_samples_that_the_whole_run_has_there(tmp_path):
    whole = tracecorr.load(planted(tmp_path, steps=200)).to_pandas("stack_samples")
    # Their frames were written 27 s before them.
    part = tracecorr.load(tmp_path, steps="95:99").to_pandas("stack_samples")
    assert part["stack"].tolist() == whole[whole.step.between(95, 98)]["stack"].tolist() != []


def test_thinned_samples_stand_for_the_same_time(tmp_path, monkeypatch):
    full = tracecorr.load(planted(tmp_path)).to_pandas("stack_samples")
    monkeypatch.setattr(agents, "TRAINING_BYTES", 30_000)
    thin = tracecorr.load(tmp_path).to_pandas("stack_samples")
    assert len(thin) < len(full) / 2
    assert thin.weight_ns.sum() == full.weight_ns.sum()
    assert named(worst(tmp_path)) == [("log_histograms", 88)]


def test_a_later_process_with_the_same_pid_is_another(tmp_path):
    log = planted(tmp_path) / "agent0.tclog"
    times = tracecorr.load(tmp_path).to_pandas("stack_samples").raw_time_ns
    gone = int(times.median())
    log.write_bytes(log.read_bytes() + records.note({"note": "exited", "pid": 1, "time_ns": gone}))
    last = tracecorr.load(tmp_path).to_pandas("stack_samples").groupby("rank").raw_time_ns.max()
    assert (last <= gone).tolist() == [False, True, False, False]


def test_damaged_stack_records_cost_only_samples(tmp_path):
    log, random = planted(tmp_path) / "agent0.tclog", np.random.default_rng(0)
    rows = np.frombuffer(log.read_bytes(), RECORD).copy()
    hit = (rows["kind"] >= records.STACK) & (random.random(len(rows)) < 0.03)
    for field in ("a", "b"):
        rows[field][hit] = random.integers(-(2**63), 2**63 - 1, hit.sum())
    log.write_bytes(rows.tobytes())
    finding = worst(tmp_path)
    assert finding.ranks == [2]
    assert named(finding) in ([], [("log_histograms", 88)])


def test_speedscope_gets_a_profile_for_each_rank_and_for_its_workers(tmp_path):
    planted(tmp_path, steps=10, worker=lambda rank, *_: WORKER * (rank == 1))
    cli(
        "export", tmp_path, "--to", "speedscope", "-o", out := tmp_path / "s" / "s.json", check=True
    )
    content = json.loads(out.read_text())
    names = [each["name"] for each in content["profiles"]]
    assert names == ["rank 0", "rank 1", "rank 1, workers", "rank 2", "rank 3"]
    workers = content["profiles"][2]
    stack = [content["shared"]["frames"][at] for at in workers["samples"][0]]
    assert stack[1] == {"name": "__getitem__", "file": "/job/data.py", "line": 10}
    assert (
        sum(workers["weights"]) == pytest.approx(workers["endValue"]) == pytest.approx(6, abs=0.3)
    )
    refused = cli("export", SAMPLES / "ddp-healthy", "--to", "speedscope", "-o", out)
    assert "no sampled stacks" in refused.stderr


def test_a_stuck_rank_of_installed_training_code_is_placed_in_that():
    stack = f"/env/bin/train:8:<module> {INSTALLED}/ours/loop.py:4:run {QUEUE}"
    assert own_frame(tuple(Frame(*each) for each in frames(stack))).function == "run"
