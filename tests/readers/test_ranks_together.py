"""Ranks that are read on one axis give what each gives alone."""

import pytest

from testkit.writers.jumbled import jumbled_log
from tracecorr.model.schemas import SCHEMAS
from tracecorr.readers import reading
from tracecorr.readers.formats.recorded import ranks
from tracecorr.readers.source import Source


@pytest.mark.parametrize("seed", range(3))
def test_nothing_of_one_rank_reaches_its_neighbour(tmp_path, monkeypatch, seed):
    for rank in range(40):
        (tmp_path / f"rank{rank}.tclog").write_bytes(jumbled_log(rank, seed))
    together = reading.read(Source([tmp_path]))
    monkeypatch.setattr(ranks, "BATCH_RANKS", 1)
    alone = reading.read(Source([tmp_path]))
    assert len(together.ranks) == 40
    assert together.warnings == alone.warnings
    for name in SCHEMAS:
        assert getattr(together, name).to_pydict() == getattr(alone, name).to_pydict(), name
