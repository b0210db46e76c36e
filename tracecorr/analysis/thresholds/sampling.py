"""How the timed steps of a sampled run stand in for the others."""

# Untimed steps with no count of collectives are a sample if they are this share, in so many spells.
SAMPLED_SHARE, SAMPLED_SPELLS = 1 / 3, 3
# This many timed steps in a row are no chance. What timing cost them shows in as many at each edge.
FULL_STRETCH_STEPS, EDGE_STEPS = 8, 24
# A larger difference between timed and untimed steps than this share of a step is not all timing.
MOST_COST_SHARE = 0.6
# The usual pace is the median of this many periods, so a lasting change has five timed steps.
LEVEL_PERIODS = 9
# A step is odd if it is off that pace by this share, and by this many standard deviations.
ODD_SHARE, ODD_ERRORS = 0.04, 4
# Odd steps are alike within this share of their excess. So many are tried on either side.
ALIKE_SHARE, CANDIDATES = 0.1, 8
# A rank's own work explains a long step if it grew by this share of the excess.
OWN_SHARE = 0.7
# A rise in the timed steps is the job's if all steps show this share of it.
SHOWN_SHARE = 0.5
# Timing is taken to be no more than this share of what a fix leaves of a step.
LEFT_COST_SHARE = 0.5
