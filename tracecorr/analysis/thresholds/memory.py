"""When memory grows without end."""

# --- Growth that does not level off

# An allocator takes a few steps up and stops. Growth takes this many, or this many whole cycles.
GROWTH_STEPS, GROWTH_CYCLES = 6, 3
# Fewer steps than that may hold no more than this share of it.
FEW_STEPS_SHARE = 0.9
# A sawtooth falls by this share of its whole range. Smaller falls are noise.
TOOTH_SHARE = 0.1
# It lasts for this share of the run. What grew faster before may be a cache that is filling up,
# unless the even growth began within this share of the run, after the start-up.
GROWTH_SHARE, START_UP_SHARE = 0.2, 0.4
# Against the rate of its first third, that of its last must reach the first share. Against its
# mean rate, that of each third and of its last tenth must reach the second.
UNSLOWED, UNBROKEN = 0.8, 0.4
# It must be this many times as large as the level's ups and downs.
CLEAR_OF_FALLS = 2

# --- Leaks

# A healthy process gains some megabytes as it runs. A leak has added this much.
LEAK_BYTES = 64e6
# It also grows by this many bytes an hour, or has added this much, or will run out in a week.
LEAK_BYTES_AN_HOUR, LARGE_LEAK_BYTES, SOON_S = 500e6, 1e9, 7 * 86400
# Fewer samples than this do not show whether growth is even.
SHAPE_SAMPLES = 16

# --- Running out of GPU memory

# Growth, or cached memory that could not be used, is a reason from this share of the GPU's.
MEMORY_SHARE = 0.05
# It has been kept if it is in so many of the last readings, or in a short run their last quarter.
KEPT_READINGS = 8
# A context and NCCL's buffers take up to some gigabytes, so what is outside the allocator is a
# reason from this share. What other processes are known to hold is one from half of it.
HELD_ELSEWHERE_SHARE = 0.2
# A long batch is the largest yet, and at least this many times the mean.
LONG_BATCH = 1.2
# The first step makes the optimizer's state, so the second is the first to need all its memory.
SETTLING_STEPS = 2
# With no step yet, a rank that has begun more batches than this may not be training at all.
FIRST_BATCHES = 8

# --- The allocator's retries

# They explain slow steps from so many more a step, if those are this many times the usual number.
RETRIES_A_STEP, RETRIES_RATIO = 0.5, 2
# One waits for the GPU and frees the whole cache. It does not explain more than this.
LONGEST_RETRY_S = 3
# They get a warning from so many, if they come in this share of the steps.
NOTED_RETRIES, NOTED_RETRIES_A_STEP = 10, 0.1
