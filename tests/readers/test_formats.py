"""Telling formats apart, and files of several kinds together. All are synthetic."""

import inspect

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.simulated.programs import ddp, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import horovod, traces
from tracecorr import InputError
from tracecorr.readers.formats import FORMATS
from tracecorr.readers.formats.nvidia_smi import layout
from tracecorr.readers.protocol import ClaimingReader, JoiningReader, Reader
from tracecorr.readers.reading import recognise


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    job = Simulation(2, 8, ddp(2, slow([1], "backward", 12)), noise=0.01)
    return traces.write(tmp_path_factory.mktemp("traces"), job, metadata="seq")


@pytest.mark.parametrize("content", [b"hello", b'{"a": 1}', b"a,b\n1,2\n", bytes(range(256))])
def test_an_unknown_file_gets_the_list_of_formats(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(InputError, match="notes: ") as refusal:
        tracecorr.load(tmp_path / "notes")
    words = (
        "tracecorr run,profiler,OTF2,Nsight,Horovod,timings,flight-recorder,nvidia-smi,nccl-tests"
    )
    assert all(word in str(refusal.value) for word in words.split(","))


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.folder)
def test_every_format_implements_the_protocol(form):
    def parameters(function):
        return len(inspect.signature(function).parameters)

    own = vars(form.reader)
    optional = [JoiningReader.add, ClaimingReader.claim]
    for method in [Reader.recognise, Reader.read, *(m for m in optional if m.__name__ in own)]:
        assert parameters(own[method.__name__]) == parameters(method) - 1


def test_an_empty_file_is_called_empty(tmp_path):
    (tmp_path / "gpu.csv").touch()
    with pytest.raises(InputError, match=r"gpu\.csv: the file is empty"):
        tracecorr.load(tmp_path / "gpu.csv")


def test_an_unknown_file_is_reported_only_if_it_was_named(profiled, tmp_path):
    (tmp_path / "gpu.log").write_text("hello")
    assert "unknown_format" in codes(tracecorr.load(profiled, tmp_path / "gpu.log"))
    assert "unknown_format" not in codes(tracecorr.load(profiled, tmp_path))


def test_traces_give_the_job_beside_a_horovod_timeline(profiled, tmp_path):
    timeline = horovod.write(tmp_path / "trace.json", slow_us=20_000)
    report = tracecorr.analyze(tracecorr.load(timeline, profiled))
    assert named(report) == [([1], "backward")]
    assert codes(report) == {"files_left_out"}


def test_a_ranks_own_output_is_not_parsed_line_by_line(tmp_path, monkeypatch):
    (tmp_path / "rank0.log").write_text("step 7 | loss 2.3 | mem 31 GB | util 0.4\n" * 5000)
    parsed, header = [], layout.header
    monkeypatch.setattr(layout, "header", lambda line: parsed.append(line) or header(line))
    assert not recognise(tmp_path / "rank0.log")
    assert len(parsed) <= layout.FIRST_LINES


def test_a_log_of_nvidia_smi_is_found_below_a_jobs_own_output(tmp_path):
    rows = "".join(f"2026/03/24 12:00:0{at}.000, 0, 9{at} %\n" for at in range(5))
    text = "starting\n" * 200 + "timestamp, index, utilization.gpu [%]\n" + rows
    (tmp_path / "slurm.out").write_text(text)
    (gpu,) = tracecorr.analyze(tracecorr.load(tmp_path)).gpus
    assert gpu.peaks["gpu_utilization"] == pytest.approx(0.94)
