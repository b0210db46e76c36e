"""Pairs up the ranks' communications, then puts every table on one clock."""

from tracecorr.align.clocks.shared_clock import onto_shared_clock
from tracecorr.align.matching.matcher import match
from tracecorr.align.matching.sequence_inference import number
from tracecorr.model.run import Run


def align(run: Run) -> Run:
    return onto_shared_clock(match(number(run)))
