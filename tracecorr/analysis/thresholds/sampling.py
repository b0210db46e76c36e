"""How the timed steps of a sampled run stand in for the others."""

# Untimed steps with no count of collectives are a sample if they are this share, in so many spells.
SAMPLED_SHARE, SAMPLED_SPELLS = 1 / 3, 3
# This many timed steps in a row are no chance. What timing cost them shows in as many at each edge.
FULL_STRETCH_STEPS, EDGE_STEPS = 8, 24
# A lone timed step is set against this many before it. Rhythms of two and three fit in evenly.
PAIRED_STEPS = 6
# So many lone ones bound that cost in a stretch: theirs is no less, and up to this many times more.
COSTED_STEPS, COLD_FACTOR = 4, 2
# Or else it shows in this quantile of the stretch, and of so many times as many steps beyond it.
QUICK_QUANTILE, FAR_STRETCHES = 0.1, 4
# A larger difference between timed and untimed steps than this share of a step is not all timing.
MOST_COST_SHARE = 0.6
# The usual pace is the median of this many periods, so a lasting change has five timed steps.
LEVEL_PERIODS = 9
# A period's pace is this quantile of its steps, since half of them may be slow.
LEVEL_QUANTILE = 0.3
# A step is odd if it is off that pace by this share, and by this many standard deviations.
ODD_SHARE, ODD_ERRORS = 0.04, 4
# Odd steps are alike within this share of their excess. So many are tried on either side.
ALIKE_SHARE, CANDIDATES = 0.1, 8
# Timing may hide part of a slow transfer, so steps with one fault differ by up to this factor.
SIZE_FACTOR = 2
# A rank's own work explains a long step if it grew by this share of the excess.
OWN_SHARE = 0.7
# A rise in the timed steps is the job's if all steps show this share of it.
SHOWN_SHARE = 0.5
# A rise in all steps' lengths is that of a part of the timed ones which holds this share of it.
PART_SHARE = 0.4
# Timing is taken to be no more than this share of what a fix leaves of a step.
LEFT_COST_SHARE = 0.5
