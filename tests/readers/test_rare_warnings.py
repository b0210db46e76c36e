"""Inputs that draw the warnings which no other test needs. All are synthetic."""

import datetime
import json

import pytest

import tracecorr
from testkit.commands import python, record
from testkit.simulated import EPOCH, MS
from testkit.simulated.programs import ddp
from testkit.simulated.simulation import Simulation
from testkit.writers import traces


def counts(*paths, **options):
    return {each.code: each.count for each in tracecorr.load(*paths, **options).warnings}


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """A job of one rank and two seconds."""
    header = {"distributedInfo": {"rank": 0, "world_size": 1}}
    job = Simulation(1, 40, ddp(1))
    return traces.write(tmp_path_factory.mktemp("traces"), job, metadata="seq", header=header)


def smi_log(path, seconds):
    start = datetime.datetime.fromtimestamp(EPOCH // 10**9, datetime.timezone.utc)
    times = (start + datetime.timedelta(seconds=each) for each in seconds)
    rows = "".join(f"{time:%Y/%m/%d %H:%M:%S.%f}"[:-3] + ", 0, 90 %\n" for time in times)
    path.write_text("timestamp, index, utilization.gpu [%]\n" + rows)
    return path


def test_a_counter_log_that_stops_early(profiled, tmp_path):
    log = smi_log(tmp_path / "gpu.csv", [0, 0.1, 0.2, 0.3])
    assert "counters_sparse" in counts(profiled, log, time_zone="UTC")


def test_two_logs_of_one_counter(profiled, tmp_path):
    logs = [smi_log(tmp_path / name, [at / 5 for at in range(11)]) for name in ("a.csv", "b.csv")]
    assert "counters_twice" in counts(profiled, *logs, time_zone="UTC")


def test_a_failed_nccl_test_beside_a_job(profiled, tmp_path):
    (tmp_path / "all_reduce.log").write_text(
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 9 step: 4(factor) warmup iters: 5 iters: 20\n"
    )
    assert counts(profiled, tmp_path / "all_reduce.log")["baseline_left_out"] == 1


def trace_of(folder, events):
    (folder / "trace.json").write_bytes(traces.text_of(list(events)))
    return folder / "trace.json"


def test_one_process_on_two_gpus(tmp_path):
    kernels = (traces.event("kernel", "gemm", EPOCH, MS, track=(gpu, 7)) for gpu in (0, 1))
    assert counts(trace_of(tmp_path, kernels))["several_devices"] == 1


def test_more_names_than_are_kept(tmp_path):
    row = json.dumps(traces.event("cpu_op", "op%d", EPOCH, MS))
    events = ",".join(row % at for at in range(200_100))
    (tmp_path / "trace.json").write_text(f'{{"schemaVersion": 1, "traceEvents": [{events}]}}')
    assert 100 <= counts(tmp_path)["too_many_names"] <= 101


def recorded(folder, code):
    """`code` may use the rank's `recorder`."""
    prelude = (
        "import time, tracecorr\n"
        "from tracecorr_collectors import channels, records, startup\n"
        "recorder = startup.annotations_api._loop.recorder\n"
    )
    record(folder, *python(prelude + code), report=False)
    return counts(folder)


def test_too_many_records_before_a_process_is_a_rank(tmp_path):
    code = "for _ in range(20_100): recorder.write(bytes(32)[:31] + bytes([records.COST]))\n"
    assert recorded(tmp_path, code + "tracecorr.step()")["records_dropped"] >= 100


def test_collectives_on_a_device_that_never_gave_its_times(tmp_path):
    code = """
group = channels.Group(recorder, "0", [0])
for _ in range(3):
    tracecorr.step()
    group.collective(time.monotonic_ns(), "all_reduce", None, 4, records.ON_DEVICE)
"""
    assert recorded(tmp_path, code)["device_time_missing"] == 3


def test_an_agent_that_cannot_answer_questions(tmp_path):
    code = """
from tracecorr_collectors.agent import answering
tracecorr.step()
broken = answering.Answering(recorder, None, print)
broken.add(1, "no descriptor")
while not recorder._lasting_notes[-1].count(b"warning"): time.sleep(0.05)
"""
    assert recorded(tmp_path, code)["questions_off"] == 1
