"""Reading a long log's bytes: whatever has happened to its parts, no gap is silent."""

import os
import random
import shutil
import zlib

import pytest

import tracecorr
from testkit.answers import codes
from testkit.paths import ROOT
from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import abridged, stored
from tracecorr.readers.formats.recorded.frames import decode
from tracecorr_collectors import records
from tracecorr_collectors.agent.excerpts import Excerpt
from tracecorr_collectors.storage import frames, layout, packer
from tracecorr_collectors.storage.layout import FRAME, SLOT

RUNS = ROOT / "tests" / "runs"
(SOUND_LOG,) = (RUNS / "format-3").glob("rank*.tclog")
SOUND = stored.read(SOUND_LOG, 0, stored.size(SOUND_LOG))
TABLE_SIZE = layout.FRAMES_A_PACK * SLOT.size
PACK, LAST = "00000000.tcpack", "00000003.tcseg"


@pytest.fixture
def log(tmp_path):
    return shutil.copytree(SOUND_LOG.parent, tmp_path / "run") / SOUND_LOG.name


def whole(log):
    content = stored.read(log, 0, 1 << 40)
    assert len(content) == stored.size(log)
    return content


def overwrite(file, at, content):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(content)


def lost(start, stop):
    return SOUND[:start] + b"\xff" * (stop - start) + SOUND[stop:]


def deflated(content):
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return deflate.compress(content) + deflate.flush()


def with_kinds(content, *kinds):
    content = bytearray(content)
    content[records.RECORD_SIZE - 1 :: records.RECORD_SIZE] = (bytes(kinds) * FRAME)[: frames.ROWS]
    return bytes(content)


FRAMES = {
    "zeros": bytes(FRAME),
    "ones": b"\xff" * FRAME,
    "noise": random.Random(0).randbytes(FRAME),
    "the most times": with_kinds(random.Random(1).randbytes(FRAME), *frames.TIMED),
    **{
        name: next((RUNS / "format-2").glob(f"{name}*")).read_bytes().ljust(FRAME, b"\0")
        for name in ("rank0", "agent")
    },
}


@pytest.mark.parametrize("name", FRAMES)
def test_any_frame_comes_back_from_both_decoders(name):
    packed = frames.encode(FRAMES[name])
    assert len(packed) <= frames.MAX_PACKED
    assert frames.decode(packed) == decode(packed) == FRAMES[name]


@pytest.mark.parametrize("decoder", [decode, frames.decode])
def test_a_malformed_frame_or_a_bomb_gives_at_most_a_frame(decoder):
    noise = random.Random(0).randbytes(frames.MAX_SIZE)
    sizes = 0, 7, frames.FIXED_SIZE, frames.FIXED_SIZE + 3, frames.MAX_SIZE
    cases = b"", noise, deflated(bytes(20 << 20)), *(deflated(noise[:size]) for size in sizes)
    assert {len(decoder(packed)) for packed in cases} <= {0, FRAME}


def test_a_communication_takes_under_15_bytes():
    table = (stored.parts(SOUND_LOG) / PACK).read_bytes()[:TABLE_SIZE]
    packed = sum(length + SLOT.size for _, length, _ in SLOT.iter_unpack(table) if length)
    kinds = SOUND[FRAME + records.RECORD_SIZE - 1 : 3 * FRAME : records.RECORD_SIZE]
    assert packed / kinds.count(records.ISSUE) < 15


def test_any_range_can_be_read():
    chance = random.Random(0)
    edges = [at + by for at in (FRAME, 3 * FRAME, len(SOUND)) for by in (-1, 0, 1)]
    places = [0, *edges, *(chance.randrange(5 * FRAME) for _ in range(3))]
    for start in places:
        for stop in places:
            assert stored.read(SOUND_LOG, start, stop) == SOUND[start:stop]


def flip(parts):
    overwrite(parts / PACK, TABLE_SIZE + 5000, b"damage")


def swap(parts):
    overwrite(parts / PACK, SLOT.size, (parts / PACK).read_bytes()[2 * SLOT.size : 3 * SLOT.size])


def point_far(parts):
    overwrite(parts / PACK, SLOT.size, SLOT.pack((1 << 64) - 1, 1000, 0))


def cut(parts):
    os.truncate(parts / PACK, (parts / PACK).stat().st_size - 1000)


def unpack_and_cut(parts):
    (parts / PACK).unlink()
    (parts / "00000001.tcseg").write_bytes(SOUND[FRAME : FRAME + 1001])
    (parts / "00000002.tcseg").write_bytes(SOUND[2 * FRAME : 3 * FRAME] + b"\0")


def make_fifo(parts):
    (parts / PACK).unlink()
    os.mkfifo(parts / PACK)


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (flip, lost(FRAME, 2 * FRAME)),
        (swap, lost(FRAME, 2 * FRAME)),
        (point_far, lost(FRAME, 2 * FRAME)),
        (cut, lost(2 * FRAME, 3 * FRAME)),
        (unpack_and_cut, lost(FRAME + 1001, 2 * FRAME)),
        (make_fifo, lost(FRAME, 3 * FRAME)),
        (lambda parts: (parts / PACK).unlink(), lost(FRAME, 3 * FRAME)),
        (lambda parts: (parts / LAST).unlink(), SOUND[: 3 * FRAME] + b"\xff" * 32),
        (shutil.rmtree, SOUND[:FRAME] + b"\xff" * 32),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_is_lost_is_counted_and_costs_nothing_else(log, damage, left):
    damage(stored.parts(log))
    assert whole(log) == left
    assert "damaged_records" in codes(tracecorr.load(log.parent))


def test_a_stale_segment_from_an_earlier_copy_hides_nothing(log):
    (stored.parts(log) / "00000001.tcseg").write_bytes(SOUND[FRAME : FRAME + 3200])
    assert whole(log) == SOUND
    (stored.parts(log) / LAST).unlink()
    assert whole(log) == SOUND[: 3 * FRAME] + b"\xff" * 32


def test_a_log_goes_on_from_one_pack_to_the_next(log):
    parts, first = stored.parts(log), layout.FRAMES_A_PACK - 1
    for number in range(3):
        content = SOUND[number * FRAME : (number + 1) * FRAME] + b"\0" * (number < 2)
        (parts / f"{first + number:08}.tcseg").write_bytes(content)
    packer.pack_closed(str(log))
    assert sorted(os.listdir(parts)) == [PACK, "00000001.tcpack", LAST, "00004097.tcseg"]
    assert stored.read(log, first * FRAME, 1 << 40) == SOUND[: 3 * FRAME]


def test_a_segment_whose_name_claims_terabytes_is_refused(log):
    (stored.parts(log) / "99999999.tcseg").touch()
    with pytest.raises(InputError, match="hold almost none of its 24,414 GiB"):
        tracecorr.load(log.parent)


@pytest.mark.parametrize("pattern", ["*", "**/*", "*.*[gn]"])
def test_the_parts_need_not_be_named_and_draw_no_warning_if_they_are(log, pattern):
    run = tracecorr.load(*sorted(log.parent.glob(pattern)))
    assert (len(run.steps), run.warnings) == (1400, ())


def test_a_link_to_a_log_finds_its_parts(tmp_path):
    (tmp_path / "link.tclog").symlink_to(SOUND_LOG)
    assert whole(tmp_path / "link.tclog") == SOUND


def test_excerpts_and_ends_are_those_of_the_plain_log(tmp_path, monkeypatch):
    monkeypatch.setattr(abridged, "END_BYTES", FRAME)
    plain = tmp_path / SOUND_LOG.name
    plain.write_bytes(SOUND)
    with plain.open("rb") as one, SOUND_LOG.open("rb") as other:
        assert Excerpt(one.fileno()).content() == Excerpt(other.fileno()).content()
    assert abridged._ends(plain) == abridged._ends(SOUND_LOG)
