"""A detector is a function from the search to suspects, each with typed evidence and its fix.

To add one, write its file, list it here, and word its evidence in `reports/findings/`.
"""

from __future__ import annotations

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import (
    input_bound,
    large_entries,
    loader_restarts,
    memory,
    outside_steps,
    pickling,
    poor_overlap,
    rare_steps,
    rotating_stragglers,
    slow_groups,
    slow_hosts,
    slow_network,
    slowdowns,
    small_collectives,
    stalls,
    stragglers,
    uneven_work,
)
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pricing import Loss
from tracecorr.arrays import threads

# They run in this order, and each sees what those before it found. The second set needs several
# ranks, and runs while blame is worked out, so only the third may use blame or replay.
OF_ANY_JOB = (loader_restarts.detect, pickling.detect, slowdowns.detect)
BESIDE_BLAME = (rotating_stragglers.detect, stalls.detect, slow_groups.detect)
AFTER_BLAME = (
    stragglers.detect,
    small_collectives.detect,
    slow_network.detect,
    poor_overlap.detect,
)
# These report what the others leave unexplained in the ledger.
OF_THE_REST = (input_bound.detect, uneven_work.detect, large_entries.detect)
# This one adds what the timed steps of a sampled run missed.
OF_UNTIMED_STEPS = rare_steps.detect
# These need no replay, so they run on any job, and price what they find themselves.
OF_WHOLE_RUN = (slow_hosts.detect, outside_steps.detect, memory.detect)


def run(job: Attribution) -> tuple[list[Loss], float | None]:
    """The losses in the steps, worst first, and the nanoseconds that fixing them all would save."""
    search = Search(job)
    search.run(OF_ANY_JOB)
    if len(job.graph.ranks) > 1:
        _ = job.transfers  # both threads need them
        threads.beside(lambda: job.blame, lambda: search.run(BESIDE_BLAME))
        search.run(AFTER_BLAME)
    search.run(OF_THE_REST)
    losses, lost_ns = search.prices.losses(search.suspects)
    losses, more_ns = OF_UNTIMED_STEPS(search, losses)
    return losses, None if lost_ns is None else lost_ns + more_ns
