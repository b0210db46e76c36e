"""What no source states outright, worked out once for every format.

`complete` fills in what a Run lacks after reading. A reader that needs steps sooner, as it sums
dense events by step, calls the same functions on one rank's arrays.
"""

from tracecorr.infer.awaits import with_awaits
from tracecorr.infer.steps import with_inferred_steps
from tracecorr.model.run import Run


def complete(run: Run) -> Run:
    return with_awaits(with_inferred_steps(run))
