"""Folds ranks that are in the same places, and puts the odd ones first.

At any instant the ranks of a healthy job are in different places. So a rank is told by how its last
samples are spread, and two are unlike only if chance cannot explain their difference.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tracecorr.model.frames import package
from tracecorr.model.histories import Frame
from tracecorr.model.whereabouts import Glimpse, Line, RankGroup, Sample, Spot, Whereabouts

# If no rank has moved for this long, what came before says nothing of now.
STILL_S = 1.0
# Unlike ranks differ by this share of their time in some frame or phase.
UNLIKE_SHARE = 0.2
# And by so many squared standard errors, plus what the number of comparisons asks for.
UNLIKE_SCORE = 4.0
# A place is listed from this share of the samples.
LISTED_SHARE, MOST_PLACES = 0.1, 3

_WAITS = re.compile(r"/torch/(distributed|autograd)/|/mpi4py/")


def whereabouts(glimpses: Sequence[Glimpse], world_size: int, span_s: float) -> Whereabouts:
    """The samples are those of the last `span_s`."""
    if (still_s := min(each.still_s for each in glimpses)) >= STILL_S:
        span_s = min(span_s, still_s)
    glimpses = [each._replace(samples=_within(each.samples, span_s)) for each in glimpses]
    ages = {
        each.rank: min(sample.age_s for sample in _own([each]))
        for each in glimpses
        if any(sample.stack for sample in _own([each]))
    }
    kinds: dict[object, list[Glimpse]] = defaultdict(list)
    for each in glimpses:
        kinds[each.stopped, each.rank in ages].append(each)
    groups = [group for kind in kinds.values() for group in _alike(kind)]
    groups.sort(key=lambda own: (not own[0].stopped, len(own), _waiting(own), own[0].rank))
    seen = {each.rank for each in glimpses}
    return Whereabouts(
        world_size=world_size,
        span_s=span_s,
        age_s=max(ages.values(), default=None),
        groups=list(map(_group, groups)),
        unseen_ranks=sorted(set(range(world_size)) - seen),
        unsampled_ranks=sorted(seen - ages.keys()),
    )


def _within(samples: Sequence[Sample], span_s: float) -> list[Sample]:
    """At a low rate there may be none, and the newest must do."""
    newest = min((each.age_s for each in samples if not each.of_worker), default=0)
    return [each for each in samples if each.age_s <= max(span_s, newest)]


def _own(glimpses: Sequence[Glimpse]) -> list[Sample]:
    return [sample for each in glimpses for sample in each.samples if not sample.of_worker]


def _alike(glimpses: Sequence[Glimpse]) -> Iterator[list[Glimpse]]:
    """Each group forms around the most ordinary of the ranks that are left."""
    counted = [_features(_own([each])) for each in glimpses]
    totals = np.array([max(len(_own([each])), 1) for each in glimpses])[:, None]
    # What is rare on every rank cannot set one apart.
    common = {
        feature
        for counts, (total,) in zip(counted, totals.tolist(), strict=True)
        for feature, count in counts.items()
        if count >= UNLIKE_SHARE * total
    }
    counts = np.array([[own[feature] for feature in common] for own in counted], float)
    shares, left = counts / totals, np.arange(len(glimpses))
    least_score = UNLIKE_SCORE + 2 * math.log(max(counts.size, 1))
    while len(left):
        seed = left[np.abs(shares[left] - np.median(shares[left], axis=0)).sum(axis=1).argmin()]
        gap = np.abs(shares[left] - shares[seed])
        pooled = (counts[left] + counts[seed]) / (totals[left] + totals[seed])
        variance = pooled * (1 - pooled) * (1 / totals[left] + 1 / totals[seed])
        sure = gap**2 >= least_score * variance
        # Ranks that stand still are where they are, however few the samples.
        still = np.array([glimpses[at].still_s >= STILL_S for at in left.tolist()])[:, None]
        unlike = ((gap >= UNLIKE_SHARE) & sure | (gap == 1) & still).any(axis=1)
        yield sorted((glimpses[at] for at in left[~unlike].tolist()), key=lambda each: each.rank)
        left = left[unlike]


def _features(samples: Sequence[Sample]) -> Counter[object]:
    found = Counter[object]()
    for (phase, stack), count in Counter((each.phase, each.stack) for each in samples).items():
        found.update(dict.fromkeys([phase, *stack], count))
    return found


def _waiting(glimpses: Sequence[Glimpse]) -> float:
    """Of two groups of one size, the one that seems to wait for the other comes second."""
    stacks = Counter(each.stack for each in _own(glimpses))
    waits = (n for stack, n in stacks.items() if any(_WAITS.search(each.file) for each in stack))
    return sum(waits) / max(stacks.total(), 1)


def _group(glimpses: Sequence[Glimpse]) -> RankGroup:
    places, steps = _spots(_own(glimpses)), [each.step for each in glimpses]
    of_workers = [sample for each in glimpses for sample in each.samples if sample.of_worker]
    waits_for_data = any(spot.phase == "data" and spot.frames for spot in places)
    return RankGroup(
        ranks=[each.rank for each in glimpses],
        hosts=sorted({each.host for each in glimpses}),
        steps=[min(steps), max(steps)],
        still_s=min(each.still_s for each in glimpses),
        stopped=glimpses[0].stopped,
        places=places,
        workers=_spots([e._replace(phase=None) for e in of_workers]) if waits_for_data else None,
    )


def _spots(samples: Sequence[Sample]) -> list[Spot]:
    """By phase and by the innermost line of the user's own, the commonest first."""
    found: dict[tuple[str | None, Frame | None], Counter[tuple[Frame, ...]]] = defaultdict(Counter)
    for (phase, whole), count in Counter((each.phase, each.stack) for each in samples).items():
        stack = tuple(frame for frame in whole if package(frame.file) != "tracecorr")
        own = next((frame for frame in reversed(stack) if not package(frame.file)), None)
        found[phase, own][stack] += count
    ranked = sorted(found.items(), key=lambda item: -item[1].total())[:MOST_PLACES]
    spots = [Spot(own.total() / len(samples), phase, _shared(own)) for (phase, _), own in ranked]
    return spots[:1] + [spot for spot in spots[1:] if spot.share >= LISTED_SHARE]


def _shared(stacks: Counter[tuple[Frame, ...]]) -> list[Line]:
    """The commonest way down, and past the user's own frames as far as most samples take it."""
    half, path = stacks.total() / 2, list[Frame]()
    while True:
        depth, below = len(path), Counter[Frame]()
        for stack, count in stacks.items():
            below.update(dict.fromkeys(stack[depth : depth + 1], count))
        if not below:
            break
        ((frame, count),) = below.most_common(1)
        stacks = Counter({s: n for s, n in stacks.items() if s[depth : depth + 1] == (frame,)})
        if count <= half and all(package(each.file) for each in next(iter(stacks))[depth:]):
            break
        path.append(frame)
    return [Line(*frame, not package(frame.file)) for frame in reversed(path)]
