"""When sampled stacks are enough to name a line."""

# Each side's time is bounded by this many standard errors, and the bounds must not overlap. Chance
# does that to one line in some thousands.
SURE_ERRORS = 2.5
# Fewer samples name nothing, however they fall.
LEAST_SAMPLES = 5
# A line must hold this share of the finding's extra time, and half of that beyond doubt.
NAMED_SHARE = 0.2
# It must take this many times as long as elsewhere. Slow hardware slows every line of the model,
# and a host waits longer for a slow GPU, so there it must be the second.
LINE_FACTOR, DEVICE_FACTOR = 1.5, 3
# A rank that is short of CPU is slow in any line, so it must be one that others hardly run.
CONTENTION_FACTOR = 8
# A line with this share of its function's extra time is named with its own time.
ONE_LINE_SHARE = 0.9
# A line that other callers use for this share of its extra time is a common helper's.
HELPER_SHARE = 0.1
# What is on the stack for this share of the rest of the step only runs the loop.
LOOP_SHARE = 0.5
# The named lines get all of the extra time, which is known exactly, if their samples come within
# this many standard errors of it.
WHOLE_ERRORS = 2.5
# A line starves the GPU if that is idle in this share of the line's samples, and in this many.
STARVING_SHARE, STARVING_SAMPLES = 0.2, 2
# A rank waits for its workers only if about one of them is at work meanwhile.
BUSY_WORKERS = 0.6
# The last part of a creep is set against the first.
CREEP_SHARE = 0.25
# More samples of one side change no answer.
MOST_SAMPLES = 5000
MOST_LINES = 3
