"""When a long run is taken a window at a time, and when a running one raises an alert."""

# --- Windows

# A window holds about this many bytes of records.
WINDOW_BYTES = 56 << 20
# Each rank costs a window as much as 16 KiB of records do. So with many ranks it holds this much of
# each, up to that much in all.
RANK_BYTES, LARGEST_WINDOW_BYTES = 128 << 10, 320 << 20
# But it takes this many steps to tell a straggler from noise.
LEAST_WINDOW_STEPS = 12
# A run of up to this many windows' worth is analysed whole.
WHOLE_WINDOWS = 3
# A job is healthy though this share of its time lies in windows that could not be judged.
DOUBTFUL_SHARE = 0.03

# --- Trends

# A run's steps are kept as at most this many blocks, which places a change within 0.05% of it.
MOST_BLOCKS = 4096
# A phase has its own series from this share of a step, and so have this many kinds of transfer.
LEAST_SERIES_SHARE, MOST_KINDS = 0.005, 8
# Each memory counter keeps up to this many samples, and all of them together about that many.
LEVEL_SAMPLES, ALL_LEVEL_SAMPLES = (32, 256), 2_000_000
# Each rank's lag is kept for this many stretches of the run.
MOST_STRETCHES = 60
# Rare spikes are one rank's if it has this many times the others' mean more than the next one.
OWN_SPIKES_FACTOR = 2
# What a rise costs a step is measured in this many blocks on either side of its edges.
EDGE_BLOCKS = 48
# A spike is no part of a trend if it costs its step this many times as much.
APART_FACTOR = 2.5
# Spikes and spells in different windows are one fault if they cost a step the same, within this.
ALIKE_FACTOR = 1.25
# A job has shown that it can be quicker if it was so for this share of its run.
BEST_PACE_SHARE = 0.05
# Windows tell the whole of a trend if their own findings hold this share of its loss.
TOLD_SHARE = 0.7

# --- Alerts

# A change must last this long and this many steps, in each of this many parts.
RECENT_S, RECENT_STEPS, PARTS = 7.5, 6, 3
# In a sampled run it must also last for this many timed steps, or no rank could be named.
RECENT_PERIODS = 5
# It is measured against at least the first and at most the second number of such parts before it.
USUAL_PARTS = 2, 24
# Each part must be slower than they were by this share, and by this many times their spread.
RISE_SHARE, RISE_SPREADS = 0.04, 3
# A finding raises an alert when it costs this share of the time since it began.
ALERT_SHARE = 0.05
# One with no change of pace to show it must be in this many windows, among the latest few.
SIGHTINGS, RECENT_WINDOWS = 2, 20
# One is steady if this share of the steps have it.
STEADY = 0.8
# One stood before a trend if it began in this many first steps, or as many and this share earlier.
STANDING_STEPS, STANDING_SHARE = 24, 0.05
# One that is back within this time comes and goes, so it must then be gone for twice as long.
RELAPSE_S = 600
# A running job's windows grow from the first length to the second, and have this many steps.
LIVE_WINDOW_S, LIVE_WINDOW_STEPS = (5, 30), 10
# Creeps and leaks are looked for after every so many of those.
TREND_WINDOWS = 4
# A log that is this far behind the others has stopped, and the job is followed without it.
STOPPED_LOG_S = 60
