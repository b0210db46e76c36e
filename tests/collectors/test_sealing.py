"""What is left of a log is packed once it has ended, and that loses nothing either."""

import json
import os
import random

import pytest

from testkit.commands import execute, python
from testkit.writers.segments import Segments
from tracecorr.readers.formats.recorded import stored
from tracecorr_collectors import host, records
from tracecorr_collectors.storage import layout, sealing
from tracecorr_collectors.storage.layout import FRAME
from tracecorr_collectors.storage.stream import Stream

EXIT = records.RECORD.pack(1, 0, 0, 0, 0, 0, records.EXIT)


def content(frames, **process):
    step = records.RECORD.pack(random.randrange(1 << 40), 0, 0, 0, 0, 0, records.STEP)
    note = records.note({"note": "process", **process})
    return records.header() + note + step * int(frames * FRAME // records.RECORD_SIZE)


def whole(log):
    found = stored.read(log, 0, 1 << 40)
    assert len(found) == stored.size(log)
    return found


@pytest.mark.parametrize("rotated", [False, True])
def test_a_kill_after_any_change_loses_nothing_for_any_reader(tmp_path, monkeypatch, rotated):
    class KilledError(BaseException):
        pass

    def fatal(function):
        def call(*arguments):
            if len(done) > kills:
                raise KilledError  # nor does a dead process clean up
            done.append(None)
            return function(*arguments)

        return call

    log, written = tmp_path / "rank0.tclog", content(2.5)
    for kills in range(100):
        folder, done = tmp_path / str(kills), []
        log.write_bytes(written)
        logs = Segments(tmp_path, folder)
        logs.up_to(1) if rotated else (folder / log.name).write_bytes(written)
        with (folder / log.name).open("rb") as earlier, monkeypatch.context() as patch:
            for name in ("pwrite", "replace", "unlink"):
                patch.setattr(os, name, fatal(getattr(os, name)))
            try:
                sealing.seal(str(folder / log.name))
                break
            except KilledError:
                assert whole(folder / log.name) == written
            finally:
                assert Stream(earlier.fileno()).read(0, 1 << 40) == written
    assert kills > 6
    assert whole(folder / log.name) == written
    assert (folder / log.name).stat().st_size == layout.SEALED_SIZE
    assert not list(folder.rglob("*.tcseg"))


def test_only_a_log_whose_process_is_known_to_be_gone_is_sealed(tmp_path):
    def has_ended(end=b"", **process):
        (tmp_path / "log").write_bytes(content(0.1, **{**here, **process}) + end + bytes(640))
        return sealing.has_ended(str(tmp_path / "log"))

    gone = json.loads(execute(*python("import os; print(os.getpid())")).stdout)
    here = {"clock": host.clock_id(), "pid_namespace": host.pid_namespace(), "pid": gone}
    assert has_ended()
    assert has_ended(EXIT, clock="another host")
    assert not has_ended(pid=os.getpid())
    assert not has_ended(clock="another host")
    assert not has_ended(pid_namespace=1)
