"""Stores plain logs in small segments, as a rank writes a long one."""

import os
from unittest import mock

from tracecorr_collectors import sinks
from tracecorr_collectors.storage import layout, packer


class Segments:
    """Writes the files of `written` to `folder`, which may be the same, a share at a time."""

    def __init__(self, written, folder, packed=False):
        self._logs, self._share, self._packed = {}, 0, packed
        folder.mkdir(exist_ok=True)
        for file in list(filter(os.path.isfile, written.iterdir())):
            content, copy = file.read_bytes(), folder / file.name
            copy.unlink(missing_ok=True)
            if file.suffix == ".tclog":
                self._logs[str(copy)] = sinks.Sink(str(copy), print, int), content
            else:
                copy.write_bytes(content)

    def up_to(self, share):
        for log, (sink, content) in self._logs.items():
            start, stop = (int(len(content) * each) // 32 * 32 for each in (self._share, share))
            with mock.patch.object(layout, "SEGMENT", layout.FRAME):
                sink.write(content[start:stop])
            if self._packed:
                packer.pack_closed(log, max_disk=1)
        self._share = share


def segmented(folder, packed=False):
    Segments(folder, folder, packed).up_to(1)
