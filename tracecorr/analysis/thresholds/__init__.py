"""Every number that steers a judgement, with its reason. A share is a fraction of 1.

Those of one subject alone are in a module of their own, beside this one.
"""

# --- Steps, waits and replay

# A leading step is warm-up if it takes this many times as long as the next steps. Judging by
# those, not by the whole run, keeps a fault that is there from the start out of the warm-up.
WARMUP_FACTOR, WARMUP_LOOKAHEAD = 1.3, 10
# So is a first step that the ranks began further apart than the next ones, by this share of a step.
LATE_START_SHARE = 0.1
# Waits around a trace's steps that exceed this share of the training time are start-up or shutdown.
CUT_STEP_SHARE = 0.01
# A wait that returns within this found its operation already complete.
PROMPT_NS = 100_000
# Transfers whose sizes are within a quarter of a doubling take about as long.
SIZES_PER_DOUBLING = 4
# A replay that misses the measured time by more than this share predicts nothing.
MAX_REPLAY_ERROR = 0.1
# Tensor-parallel ranks compute the very same loss, but for rounding.
SAME_LOSS = 1e-6

# --- What is worth a finding

# A fix must save this share of the steps that it affects.
LOSS_SHARE = 0.03
# In a run of this many steps, a rank that is steadily slower by this smaller share is named too.
# Up to the second share that is slight. Its peers' jitter may hide all but the last of the gain.
LONG_RUN_STEPS, STEADY_SHARE, SMALL_SHARE, STEADY_GAIN = 60, 0.014, 0.06, 0.005
# No job that loses a tenth is healthy. The estimate may run low, so a loss is large from this.
LARGE_SHARE = 0.09
# A loss under both this share of the run and this many steps is not worth anyone's time.
LOSS_SHARE_OF_RUN, LOSS_STEPS = 0.01, 3
# One delay hides another if fixing that one last saves this many times what it saves first.
HIDDEN_LOSS_FACTOR = 1.25
# Slow steps have a rhythm when this share of them are equally far apart.
PERIODIC_SHARE = 0.8
# A busy host keeps a thread off its core for this long often, and freezes for this long at times.
TIME_SLICES_NS, FREEZE_NS = 6e6, 150e6
# One slow step alone is a fault only when it lasts this long, and this many steps.
STALL_NS, STALL_STEPS = 1e9, 5
# A step that long is a pause of its own, if it has this many times the rank's other delay.
PAUSE_FACTOR = 10

# --- Steps in which a rank is slower than its peers

# A step is slow when the excess passes one of these shares of a step. Each is tried.
SLOW_LEVELS = (0.025, 0.05, 0.1, 0.2, 0.4, 0.8)
# How often steps are slow while a fault lasts: nearly always, or now and then.
FAULT_RATES = (0.9, 0.3)
# Even a quiet rank is taken to be slow this often, since slow steps come in runs.
CHANCE_RATE = 0.02
# The log-likelihood ratio that a fault needs beyond what the size of the search explains, and as
# a multiple of a typical peer's, since the same noise hits the peers.
LOG_LIKELIHOOD, PEER_MARGIN = 9.0, 2.5
# In a short profile, the ratio that being last in its collectives needs instead.
ARRIVALS_LOG_LIKELIHOOD = 5.0
# A steady excess passes this many standard errors beyond what the number of ranks explains, and
# shows in this share of the run's stretches.
STEADY_ERRORS, STEADY_STRETCHES_SHARE = 3.0, 0.9
# A delay is not steady if the rank's times vary this many times as much as its peers'.
ERRATIC_SPREAD = 2.0
# It takes this share of the ranks to set the norm, each with this share of the usual compute.
QUICK_RANKS_SHARE, WORKER_SHARE = 1 / 8, 0.2
# This many will do if they are far ahead of all others. One alone may just have less to do.
FEW_QUICK_RANKS = 2
# Within a fault, a step with this many times less than its typical excess is slow only by noise.
NOISE_FACTOR = 3
# With more than this share of its steps slow, a stretch is one fault, holes and all.
SOLID_SHARE = 0.7
# A spike passes this share of a step, and this many times the worst that a typical peer shows.
SPIKE_SHARE, SPIKE_MARGIN = 0.1, 3.0
# How many spikes make a finding. Fewer will do in phases that chance cannot put a rank in.
SPIKES, SPIKES_BY_CAUSE = 3, {"gc": 2, "checkpoint": 1, "evaluation": 1}
# They must also be so many that chance gives as many to some rank in under this share of jobs.
SPIKES_BY_CHANCE = 0.01
# Time that a rank wins back elsewhere in the step has only moved. This share must be left over.
NET_SHARE = 0.25
# Ranks that are slow in the same steps have one fault, if each loses this share of what the next
# slower one does. Where most are slow, the second share will do: fixing only some wins little.
ALIKE_SHARE, MOST_ALIKE_SHARE = 0.7, 0.4
# This quantile of a loader's times is what it takes when nothing holds it up.
QUICK_LOAD_QUANTILE = 0.1
# A longer lull parts two spells of a fault.
MAX_LULL_STEPS = 10
# Beside the worst phase, one is named if it holds this share of the delay.
NAMED_PHASE_SHARE = 0.2

# --- Signs behind a slow phase

# A sign names the cause when it accounts for this share of the delay.
EXPLAINED_SHARE = 0.5
# A rank with more to compute queues for longer too, but gets this share of it as more CPU time.
EXTRA_CPU_SHARE = 0.3
# A delay must be more of a wait for a core than the peers' own work is, up to this share.
MOST_QUEUED_SHARE = 0.75
# Healthy GPUs touch their limits now and then. Throttling matters from this share of the time.
THROTTLED_SHARE = 0.2
# Healthy GPUs sit at their power cap too, so the clock must also be lower: by this share, and by
# this much of the slowdown, which is small because memory-bound kernels hardly feel the clock.
CLOCK_DROP, CLOCK_DROP_OF_SLOWDOWN = 0.02, 0.25
# With no clock sampled, the GPU must be throttled for this much more of the time than its peers.
THROTTLED_BEYOND_PEERS = 0.5
# Batches differ from this ratio; and by this many standard errors, if it is not to be chance.
LARGER_BATCH, LARGER_BATCH_ERRORS = 1.05, 4
# A stage with more layers is slow in most steps, and each pass has this share of the delay.
HEAVY_STAGE_STEPS_SHARE, HEAVY_STAGE_PASS_SHARE = 0.8, 0.15

# --- Ranks that take turns at being slow

# How many steps make a pattern. Fewer will do in phases that chance cannot put a rank in.
TURNS, TURNS_IN_OWN_PHASE = 8, 4
# A rank that has more than this share of the turns is an ordinary straggler.
MAX_TURNS_OF_ONE_RANK = 0.75
# A turn has this share of the delay's size, and a near miss this share. Jitter gives many near
# misses, so a delay stands clear of it with at most this many for each turn.
TURN_SIZE, NEAR_MISS_SIZE, MAX_NEAR_MISSES = 1 / 2, 1 / 6, 0.35
# The same two shares for delays of one size, where many ranks' jitter reaches the lower ones.
EVEN_TURN_SIZE, EVEN_NEAR_MISS_SIZE = 0.7, 0.37
# Loading that is merely erratic must cost this share of its steps.
ERRATIC_SHARE = 0.1
# How closely compute must follow the batch's size; or, as a weaker sign, the stage before.
SHAPE_CORRELATION, STAGE_CORRELATION = 0.7, 0.8
# A clear imbalance must cost the first share, and other unevenness the second. That is less than a
# large loss, as the few ranks that set the median have their own part of it.
IMBALANCE_SHARE, UNEVEN_SHARE = 0.04, 0.075
# The slow rank changes within a step if the layers' delays add up to this many times the step's.
LAYERS_LEAD = 1.3
# Work is uneven, and not just jittery, if it varies by this share, and this many times as much as
# some other phase does.
UNEVEN_SPREAD, UNEVEN_MARGIN = 0.1, 2.0
# Unevenness is not taken in turns if one rank is ahead of the median by this share of it.
MAX_OF_ONE_RANK = 0.5
# Waiting for a core looks like all of this, when it is this share of the unevenness.
MAX_QUEUED_OF_TURNS = 0.7

# --- Transfers that are slower than usual

# Far slower is this many times as long. Groups whose sizes are unknown must differ by more.
TRANSFER_RATIO, TRANSFER_RATIO_UNSIZED = 2.0, 3.0
# It takes this many transfers of one kind to know their usual time.
TRANSFERS_OF_KIND = 5
# The quantiles that stand for quick and slow transfers, so that most may be stalled.
QUICK_TRANSFER_QUANTILE, SLOW_TRANSFER_QUANTILE = 0.25, 0.75
# A slow spell lasts this many steps, each beyond this many times the spread of the quick steps,
# which are those between these quantiles.
SPELL_STEPS, SPELL_MARGIN, QUICK_STEP_QUANTILES = 3, 10.0, (0.05, 0.35)
# A spike passes this share of a step, this many times what three quiet steps in four stay under,
# and this many times a typical rank's worst hiccup, since those fall into transfers too.
TRANSFER_SPIKE_SHARE, TRANSFER_SPIKE_MARGIN, HICCUP_MARGIN = 0.25, 20.0, 3
# A rank without a core moves no data. If that explains this share, the link is not at fault.
MAX_QUEUED_OF_STALL = 0.5
# Transfers at this quantile of their kind found a core whenever they needed one.
UNHINDERED_QUANTILE = 0.05

# --- What slows all ranks alike

# Fewer steps than this say nothing of the whole job.
WHOLE_JOB_STEPS = 3
# Beyond what any fetch takes, loading must cost this share: a tenth, less some room for noise.
INPUT_SHARE = 0.09
# For each cause, the share of the training time that it must take, and that its fix must save.
SMALL_COLLECTIVES_SHARE, SMALL_COLLECTIVES_GAIN = 0.2, 0.1
OVERLAP_SHARE, OVERLAP_GAIN = 0.3, 0.1
# Time outside any phase in a short step, and exposed transfers of no known cause, are large from
# these shares. Every job has some: logging, zeroing gradients, and the last bucket's all-reduce.
UNACCOUNTED_SHARE, EXPOSED_SHARE = 0.15, 0.3
# Any network binds a job that spends this share in transfers; a slow one, from the second share.
NETWORK_SHARE, SLOW_LINK_SHARE = 0.5, 0.15
# No network built for training is slower than 1 Gbit/s.
SLOW_LINK_BYTES_PER_S = 1.25e8
# Transfers that the CPU carries out are slow on ranks that wait for a core, so they must take this
# many times that wait.
QUEUED_MARGIN = 2
# Under this size a collective's time is its latency, which adds up from this many a step.
SMALL_BYTES, SMALL_COLLECTIVES_A_STEP = 64 << 10, 32
# From this size a collective is worth hiding. Overlap is poor if it hides less than this share.
BULKY_BYTES, POOR_OVERLAP = 1 << 20, 0.25
# Eight lanes of PCIe 3.0 carry 7.9 GB/s, and hosts for training give their GPUs at least that.
SLOW_BUS_BYTES_PER_S = 6e9
# From this size a collective's time is its bandwidth's, and not its latency's.
FULL_SPEED_BYTES = 16 << 20

# --- The verdict

# Fewer steps cannot show a rank to be slow beyond noise.
VERDICT_STEPS = 5
# With less than this share of the communications matched, waiting passes for work.
MATCHED_SHARE = 0.5
# With no finding, ranks that still wait for this share of the training time are not healthy.
NOTABLE_WAIT = 0.1
# A noisy job shows its best pace in the mean of this many steps.
BEST_PACE_STEPS = 9
# Ranks whose shares of waiting differ by more than this do not work alike.
UNEVEN_WAIT = 0.12
# A smaller gain from balancing is only jitter, and less padding leaves buckets little to win.
NOTABLE_SPEEDUP, NOTABLE_PADDING = 1.05, 0.1
# Recording promises to cost no more than this share of a step.
OVERHEAD_BUDGET = 0.01

# --- GPUs, operators and benchmarks

# Below this utilisation a GPU is not in use, and no measure for the others.
IDLE_UTILIZATION = 0.05
# By how much a GPU must be worse than the others' median, beyond what sound ones differ by: in
# the share of time throttled, of its clock, in degrees, and in utilisation.
ODD_THROTTLED, ODD_CLOCK, ODD_TEMPERATURE_C, ODD_UTILIZATION = 0.2, 0.05, 10.0, 0.2
# If more than this share stand out, none does: a chassis has a warm row and a cool one.
MAX_ODD_SHARE = 1 / 3
# An operator is worth naming from this share of a step, and this ratio to the peers.
OPERATOR_SHARE, OPERATOR_RATIO = 0.002, 1.1
# Between tested sizes that are further apart than this factor, bandwidth is anyone's guess. A size
# within the second factor of a tested one counts as it.
MAX_TESTED_SIZE_STEP, SAME_TESTED_SIZE = 8, 1.1

# --- Comparisons of jobs

# Steps of one run share its luck, so two runs differ by this share more than their spread says.
RUN_TO_RUN = 0.03
# Neighbouring steps are alike too, so the interval comes from the means of this many stretches.
INTERVAL_STRETCHES = 10
# One or two steps have no spread to speak of, and are taken to be this uncertain.
FEW_STEPS_ERROR = 0.25
# A change under this share of a step is not listed, and a part under this share of it is no cause.
SHIFT_SHARE, LARGEST_PART_SHARE = 0.005, 0.25
# A part that does not shrink with more ranks is worth a flag from this share of the run.
UNSHRUNK_SHARE = 0.05
# Global batches within this share are the same, as an even split may round them.
SAME_BATCH = 0.03
# One lucky batch is no target reached, so a metric of every step is a mean of this many.
SMOOTHING_STEPS = 10
# Ranks changed in different ways if their changes lie this many standard errors apart, and this
# share of the range of all ranks' changes.
APART_ERRORS, APART_SHARE = 4, 0.2
# The slow rank changes from step to step if each step's slowest has changed this many times more
# than any one rank: the first where all ranks changed alike, the second where some stand out.
ROTATING_FACTORS = 1.5, 3.5
# Only this many phases, those that changed most, are looked into.
MAX_COMPARED_PHASES = 20
# A difference of this share of a step is never called no change, however noisy the runs are.
LARGE_CHANGE_SHARE = 0.1
# A step is long if it takes this many times the lower quartile.
LONG_STEP = 2
# Bad luck may cost one run and not the other a second or five steps, whichever is longer.
LUCK_S, LUCK_STEPS = 1.0, 5
# As a share of the run, that is at least a host's drift, and at most a quarter.
LUCK_SHARES = 0.05, 0.25
# One job's runs differ in their spread by chance: by no more than an F-test allows at this level.
SAME_SPREAD = 0.99
# In a pipeline, a slower phase also lengthens the bubbles, which may be most of the change.
LARGEST_PHASE_SHARE = 0.1

# --- Other links, and buckets

# Nothing is predicted when more of the transfer time than this share is of unknown size.
MAX_UNSIZED_SHARE = 0.1
# Latency can be told from bandwidth only where sizes differ by this factor.
LATENCY_SIZE_RANGE = 4
# It takes this many batches, and this many a rank, to fit their cost to their length.
FIT_BATCHES, FIT_BATCHES_A_RANK = 20, 3
# Length must explain this share of the variance of compute time.
LENGTH_FIT = 0.5
# A further term must cut the error by this factor, as it may bend the curve where no batch lies.
FIT_TERM_PENALTY = 1.2
# A step with this many times the median error, three standard deviations, had another cause.
FIT_OUTLIER = 4.5

# --- Hangs and crashes

# A job that ends before the watchdog speaks was hung if it had been silent for this long, and for
# this many times its longest step.
LEAST_SILENCE_NS, LEAST_STEPS_OF_SILENCE = 10 * 10**9, 3
# An end this soon after the wrapper was told to stop is taken to follow from that.
INTERRUPT_REACH_NS = 60 * 10**9
# Deaths closer than this have no order: a launcher or an operator ends ranks one after another.
DIED_TOGETHER_NS = 10**9
# More unfinished operations than a GPU's queue holds. Earlier ones only lack a recorded end.
MOST_PENDING_A_RANK = 1024
