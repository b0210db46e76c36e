"""OTF2 archives: synthetic ones with a planted fault or damage, and the corpus's real ones."""

import shutil
import sys
from collections import Counter

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.paths import corpus
from tracecorr import InputError

otf2 = pytest.importorskip("otf2", reason="needs the otf2 extra")
from testkit.writers.otf2 import MS, Job, archive, training  # noqa: E402


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return training(tmp_path_factory.mktemp("otf2") / "planted", slow=2)


@pytest.fixture
def copy(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "copy")


def matched(run):
    return Counter(row["op"] for row in run.communications.to_pylist() if row["matched"])


def test_a_planted_straggler_is_named_with_its_region_and_its_cost(planted):
    run = tracecorr.load(planted / "traces.otf2")
    report = tracecorr.analyze(run)
    assert named(report) == [([2], "solve")]
    assert report.findings[0].speedup_if_fixed == pytest.approx(25.1 / 20.1, rel=0.01)
    assert (report.job.steps, codes(run)) == (12, set())
    assert matched(run) == {"all_reduce": 48, "barrier": 4}
    assert set(run.communications["bytes"].to_pylist()) == {4096, None}
    assert run.ranks["host"].to_pylist() == ["n0", "n0", "n1", "n1"]
    assert Counter(run.events(2)["name"].to_pylist())["solve"] == 12


def test_an_even_job_is_healthy_and_its_steps_are_inferred_without_a_region(tmp_path):
    report = tracecorr.analyze(tracecorr.load(training(tmp_path / "a", body="run")))
    assert (report.verdict.kind, codes(report)) == ("healthy", {"steps_inferred"})
    assert report.job.step_time_s == pytest.approx(0.0201)


def test_blame_follows_a_ring_of_non_blocking_messages_to_its_origin(tmp_path):
    run = tracecorr.load(training(tmp_path / "a", slow=1, exchange=Job.ring))
    assert matched(run) == {"send": 48, "recv": 48, "barrier": 4}
    assert named(tracecorr.analyze(run)) == [([1], "solve")]


def test_a_root_in_a_communicator_becomes_a_global_rank(tmp_path):
    with archive(tmp_path / "a") as job:
        job.collective("Barrier")
        job.collective("Bcast", (0, 64), job.comm("odd", [3, 1]), [3, 1], root=0)
    run = tracecorr.load(tmp_path / "a")
    rows = [row for row in run.communications.to_pylist() if row["op"] == "broadcast"]
    assert [(row["rank"], row["root"], row["bytes"]) for row in rows] == [(1, 3, 64), (3, 3, 64)]
    assert {"group": "odd", "members": [1, 3]} in run.groups.to_pylist()


def silent_exchange(job):
    with job.inside("MPI_Sendrecv"):
        job.meet()


@pytest.mark.parametrize("exchange", [silent_exchange, lambda job: job.ring(completions=False)])
def test_waits_that_name_no_partner_blame_nobody(tmp_path, exchange):
    """EZTrace 2.0 writes both."""
    report = tracecorr.analyze(tracecorr.load(training(tmp_path / "a", 1, 2, exchange=exchange)))
    assert (report.verdict.kind, report.findings) == ("cannot_tell", [])
    assert "mpi_unseen" in codes(report)


def test_making_communicators_at_the_start_is_no_blind_spot(tmp_path):
    with archive(tmp_path / "a", 2) as job:
        for _ in range(6):
            job.work("configure", slow=0)
            with job.inside("MPI_Comm_split"):
                job.meet()
        for _ in range(8):
            job.work("solve", slow=1)
            job.all_reduce()
    assert named(tracecorr.analyze(tracecorr.load(tmp_path / "a"))) == [([1], "solve")]


def test_a_metric_becomes_a_counter_in_our_unit(tmp_path):
    with archive(tmp_path / "a", 1) as job:
        power = job.defined.metric("nvml:::A100:device_0:power", unit="mW")
        for milliwatts in (250_000.0, 300_000.0):
            job.work("solve")
            job.writers[0].metric(job.now[0], power, milliwatts)
    first, second = tracecorr.load(tmp_path / "a").counters.to_pylist()
    assert (first["name"], first["value"], second["value"]) == ("gpu_power_w", 250, 300)
    assert second["time_ns"] - first["time_ns"] == 10 * MS * 1000


def test_without_the_extra_the_message_says_how_to_get_it(planted, monkeypatch):
    monkeypatch.setitem(sys.modules, "_otf2", None)
    with pytest.raises(InputError, match=r"traces.otf2: .*pip install 'tracecorr\[otf2\]'"):
        tracecorr.load(planted)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def scramble(path):
    data = path.read_bytes()
    path.write_bytes(data[:18] + b"\xf7" * (len(data) - 20) + data[-2:])


def empty(path):
    path.write_bytes(b"")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("damage", "name", "cause"),
    [
        (remove, "traces.otf2", "traces.otf2: this anchor file is missing"),
        (empty, "traces.otf2", "traces.otf2: the OTF2 library"),
        (halve, "traces.otf2", "traces.otf2: the OTF2 library"),
        (remove, "traces.def", "traces.def: the archive's definitions are missing"),
        (halve, "traces.def", "traces.def.* cut off"),
        (scramble, "traces.def", "traces.otf2: the OTF2 library"),
        (remove, "traces", "the folder must come with the anchor"),
    ],
)
def test_a_damaged_archive_is_refused_with_the_file_and_the_cause(copy, damage, name, cause, capfd):
    damage(copy / name)
    with pytest.raises(InputError, match=cause):
        tracecorr.load(copy)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("damage", "name"),
    [(remove, "2.evt"), (empty, "2.evt"), (scramble, "2.evt"), (remove, "2.def")],
)
def test_nobody_else_is_blamed_for_a_culprit_that_cannot_be_read(copy, damage, name):
    damage(copy / "traces" / name)
    report = tracecorr.analyze(tracecorr.load(copy))
    assert report.job.missing_ranks == [2]
    assert "unreadable_file" in codes(report)
    assert report.verdict.kind != "healthy"
    assert all(finding.ranks in ([], [2]) for finding in report.findings)


def test_a_cut_off_rank_keeps_what_came_before_the_cut(copy, planted):
    halve(copy / "traces" / "1.evt")
    run = tracecorr.load(copy)

    def times(run):
        rows = run.communications.to_pylist()
        return [(row["raw_start_ns"], row["raw_end_ns"]) for row in rows if row["rank"] == 1]

    kept = times(run)
    assert 4 < len(kept) < 9
    assert kept == times(tracecorr.load(planted))[: len(kept)]
    assert "truncated_file" in codes(run)
    assert [finding.ranks for finding in tracecorr.analyze(run).findings] in ([], [[2]])


def test_all_sends_and_barriers_of_the_real_stencil_match():
    run = tracecorr.load(corpus("otf2/tracer-stencil4d-32"))
    assert matched(run) == {"send": 512, "recv": 512, "barrier": 96}
    assert len(run.communications) == 1120
    assert Counter(run.ranks["host"].to_pylist()) == {"quartz1": 16, "quartz2": 16}


def test_the_real_ping_pong_has_its_messages_and_counters():
    run = tracecorr.load(corpus("otf2/pipit-ping-pong-papi"))
    assert matched(run) == {"send": 16, "recv": 16}
    assert set(run.communications["bytes"].to_pylist()) == {16384 << n for n in range(8)}
    assert "PAPI_TOT_CYC" in run.counters["name"].to_pylist()


def test_the_real_hip_program_has_its_kernels_and_power():
    run = tracecorr.load(corpus("otf2/fastotf2-mi300"))
    (rank,) = tracecorr.analyze(run).ranks
    assert rank.top_kernels[0].name.startswith("heavy_kernel")
    watts = [row["value"] for row in run.counters.to_pylist() if row["name"] == "gpu_power_w:0"]
    assert (min(watts), max(watts)) == pytest.approx((148, 502))


def warned(folder):
    return {each.code: each.count for each in tracecorr.load(folder).warnings}


def test_what_an_archive_leaves_open_is_counted(tmp_path):
    with archive(tmp_path / "a", 2) as job:
        job.all_reduce()  # between two ranks, its sizes also fit MPI_IN_PLACE
        job.ring(completions=False)
        job.writers[0].leave(job.now[0], job.defined.region("never entered"))
    assert {"bytes_guessed", "requests_unfinished", "unbalanced_regions"} <= set(
        warned(tmp_path / "a")
    )


def test_a_pause_in_the_measurement_is_counted(tmp_path):
    with archive(tmp_path / "a", 2) as job:
        job.all_reduce()
        for mode in (otf2.MeasurementMode.OFF, otf2.MeasurementMode.ON):
            job.work("solve")
            job.writers[0].measurement_on_off(job.now[0], mode)
        job.work("solve")
        job.all_reduce()
    assert warned(tmp_path / "a")["measurement_paused"] == 1


def test_a_process_of_no_rank_and_dense_counters_are_left_out(tmp_path):
    with archive(tmp_path / "a", 2) as job:
        node = job.defined.system_tree_node("login")
        group = job.defined.location_group("helper", otf2.LocationGroupType.PROCESS, node)
        job.defined.location("thread", group=group)
        metric = job.defined.metric("cycles", value_type=otf2.Type.DOUBLE)
        for at in range(10_100):
            job.writers[0].metric(MS + at, metric, float(at))
        job.now = [30 * MS] * 2
        job.all_reduce()
    found = warned(tmp_path / "a")
    assert (found["locations_left_out"], found["counters_thinned"]) == (1, 100)
