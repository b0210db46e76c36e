"""Jobs with known answers.

`simulation` runs any of `programs` one action at a time, and suits a few ranks. `large` computes
one layout in NumPy, for thousands. `clocks` has only communications, on clocks that misbehave.
"""

MS = 1_000_000
EPOCH = 1_700_000_000 * 10**9
