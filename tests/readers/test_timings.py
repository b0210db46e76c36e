"""The timings table, as scripts and spreadsheets save it."""

import gzip
import shutil

import pandas as pd
import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.simulated import EPOCH
from testkit.simulated.programs import grid, pipeline, slow
from testkit.simulated.simulation import Simulation


def table(job, offset_s=lambda rank: 0):
    rows = [
        {
            "rank": rank,
            "name": row.get("name") or row["op"],
            "start_s": round((row["start_ns"] - EPOCH) / 1e9 + offset_s(rank), 9),
            "duration_s": (row["end_ns"] - row["start_ns"]) / 1e9,
            "kind": {None: "compute", "all_reduce": "collective"}.get(row.get("op"), row.get("op")),
            **{name: row.get(name) for name in ("step", "group", "peer", "bytes")},
        }
        for name in ("phases", "communications")
        for rank, own in job.rows[name].items()
        for row in own
    ]
    return pd.DataFrame(rows)


JOB = Simulation(4, 12, grid(2, 2, slow([2], "forward", 15)), 0.02)
TABLE = table(JOB)
CLEAN = TABLE.to_csv(index=False)


def analyzed(folder, content):
    (folder / "timings.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return tracecorr.analyze(tracecorr.load(folder))


@pytest.mark.parametrize("program", [JOB.program, pipeline(2, slow([2], "forward", 5), replicas=2)])
def test_a_table_on_skewed_clocks_gives_the_verdict_of_the_job_itself(tmp_path, program):
    job = Simulation(4, 20, program, 0.02)
    table(job, lambda rank: 1000.5 * rank).to_parquet(tmp_path / "any-name")
    report, truth = tracecorr.analyze(tracecorr.load(tmp_path)), tracecorr.analyze(job.run())
    assert named(report) == [([2], "forward")]
    assert report.findings[0].lost_s == pytest.approx(truth.findings[0].lost_s, rel=0.03)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
        TABLE.to_csv(index=False, sep=";", decimal=","),
        TABLE.to_csv(index=False, decimal=","),
        TABLE.to_csv(index=True, quoting=1, na_rep="NA"),
        TABLE.rename(columns=str.upper).sample(frac=1, random_state=0).to_csv(index=False),
        f"Timings of Tuesday\n\n{CLEAN}\n,,,,,,,,\n",
        "".join(part.to_csv(index=False) for _, part in TABLE.groupby("rank")),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=lambda content: "",
)
def test_however_it_was_saved_it_reads_the_same(tmp_path, content):
    assert analyzed(tmp_path, content) == analyzed(tmp_path, CLEAN)


@pytest.mark.parametrize("rows", [1, 20_000], ids=["at once", "far into the file"])
def test_latin_1_reads_as_utf_8_does(tmp_path, rows):
    names = [*["forward"] * rows, "pré", "prè"]
    lines = (f"0,{name},{at},0.5\n" for at, name in enumerate(names))
    (tmp_path / "t.csv").write_text("rank,name,start_s,duration_s\n" + "".join(lines), "latin-1")
    assert tracecorr.load(tmp_path).phases["name"].to_pylist()[-2:] == ["pré", "prè"]


def test_a_file_for_each_rank(tmp_path):
    for rank, part in TABLE.groupby("rank"):
        part.to_csv(tmp_path / f"{rank}.csv")
    assert named(tracecorr.analyze(tracecorr.load(tmp_path))) == [([2], "forward")]
    shutil.copy(tmp_path / "1.csv", tmp_path / "1 (copy).csv")
    with pytest.raises(tracecorr.InputError, match="both hold rank 1"):
        tracecorr.load(tmp_path)


def test_steps_are_inferred_where_none_are_given(tmp_path):
    report = analyzed(tmp_path, TABLE.drop(columns="step").to_csv())
    assert (report.job.steps, named(report)) == (12, [([2], "forward")])
    assert "steps_inferred" in codes(report)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("", "has no rows"),
        ("0,f,soon,1,", "row 2: start_s 'soon' is not a number"),
        ("0,f,0,1,\n0,f,1,-1,", "row 3: duration_s '-1' is negative"),
        ("0,f,1700000000000,1,", "too large to be in seconds"),
        ("0.5,f,0,1,", "not a whole number"),
        ("0,f,0,1,wait", "is none of compute, collective"),
        ("0,f,0,1,send", "a send or recv needs one"),
        ("0,f,0,5,1,5,", "has 7 cells"),
        ('0,f,"1,234.5",1,', "has a thousands separator"),
        ("0,f,1\xa0234,1,", "has a thousands separator"),
        ('0,f,0,999.5,\n0,f,1000,"1,234",', "row 3: duration_s '1,234' mixes decimal points"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, rows, words):
    with pytest.raises(tracecorr.InputError, match=f"timings.csv: .*{words}"):
        analyzed(tmp_path, f"rank,name,start_s,duration_s,kind\n{rows}\n")


@pytest.mark.parametrize(
    ("spoilt", "words"),
    [
        (TABLE.round(2), "rounded to 10.0 ms, too coarse for steps of 70.0 ms"),
        (TABLE.drop(columns="step").assign(start_s="1.70000E+09"), "start_s hardly changes"),
        (TABLE.assign(start_s=TABLE.start_s * 1e3), "start_s is 1,000 times too large"),
        (TABLE.assign(duration_s=TABLE.duration_s * 1e6), "duration_s is 1,000,000 times too"),
        (pd.concat([TABLE, TABLE]), "its rows come twice"),
    ],
)
def test_times_that_make_no_sense_together_are_refused(tmp_path, spoilt, words):
    with pytest.raises(tracecorr.InputError, match=f"timings.csv: .*{words}"):
        analyzed(tmp_path, spoilt.to_csv(index=False))


def test_round_numbers_that_are_exact_are_not_taken_for_rounded(tmp_path):
    rows = [
        f"{rank},{name},{step * 5 + start},{length},{kind},{step}"
        for step in range(12)
        for rank in range(4)
        for late in [rank == 2]
        for name, start, length, kind in (
            ("forward", 0, 1, "compute"),
            ("backward", 1, 2 + late, "compute"),
            ("all_reduce", 3 + late, 2 - late, "collective"),
        )
    ]
    report = analyzed(tmp_path, "\n".join(["rank,name,start_s,duration_s,kind,step", *rows]))
    assert ([2], "backward") in named(report)


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(tracecorr.InputError, match="lacks duration_s"):
        analyzed(tmp_path, CLEAN.replace("duration_s", "duration_ms"))


def test_a_table_beside_a_run_is_not_dropped_in_silence(sample):
    assert "files_left_out" in codes(analyzed(sample, CLEAN))
