"""Folding ranks by where they are, on synthetic samples."""

import random

from tracecorr.analysis.measures.whereabouts import whereabouts
from tracecorr.model.histories import Frame
from tracecorr.model.whereabouts import Glimpse, Sample

MAIN = Frame("/job/train.py", 9, "<module>")
TRAINER = Frame("/env/site-packages/transformers/trainer.py", 2000, "train")
FORWARD = MAIN, TRAINER, Frame("/job/model.py", 30, "forward")
BACKWARD = MAIN, TRAINER, Frame("/env/site-packages/torch/autograd/graph.py", 800, "backward")
SAVE = MAIN, TRAINER, Frame("/env/site-packages/torch/serialization.py", 900, "save")
CALLBACK = MAIN, TRAINER, Frame("/job/train.py", 88, "log_histograms")


def glimpse(rank, weights, draw, still_s=0.0, count=50):
    stacks = draw.choices(list(weights), list(weights.values()), k=count)
    samples = [Sample(at * 5 / count, False, None, stack) for at, stack in enumerate(stacks)]
    return Glimpse(rank, f"host{rank // 8}", 7, still_s, False, samples)


def folded(glimpses):
    return [group.ranks for group in whereabouts(glimpses, len(glimpses), 5).groups]


def test_chance_seldom_splits_a_healthy_job():
    draw, even = random.Random(0), {FORWARD: 1, BACKWARD: 1, SAVE: 1}
    jobs = ([glimpse(rank, even, draw) for rank in range(8)] for _ in range(100))
    assert sum(len(folded(job)) > 1 for job in jobs) <= 3
    assert len(folded([glimpse(rank, even, draw) for rank in range(1024)])) == 1


def test_the_odd_rank_is_first_though_its_commonest_place_is_that_of_the_others():
    draw = random.Random(0)
    job = [glimpse(rank, {FORWARD: 1, BACKWARD: 4}, draw) for rank in range(16)]
    job[11] = glimpse(11, {BACKWARD: 3, CALLBACK: 2}, draw)
    odd, others = whereabouts(job, 16, 5).groups
    assert (odd.ranks, len(others.ranks), others.hosts) == ([11], 15, ["host0", "host1"])
    assert "log_histograms" in [spot.frames[0].function for spot in odd.places]


def test_a_hang_inside_a_library_is_told_from_a_sample_each_with_the_waiting_rank_last():
    draw = random.Random(0)
    job = [glimpse(r, {stack: 1}, draw, 60, count=1) for r, stack in enumerate([BACKWARD, SAVE])]
    groups = whereabouts(job, 2, 5).groups
    assert [(g.ranks, g.places[0].frames[0].function) for g in groups] == [
        ([1], "save"),
        ([0], "backward"),
    ]


def test_what_came_before_a_standstill_is_left_out():
    samples = [Sample(at / 10, False, None, SAVE if at <= 15 else FORWARD) for at in range(50)]
    found = whereabouts([Glimpse(0, "a", 7, 1.5, False, samples)], 2, 5)
    assert (found.span_s, found.unseen_ranks) == (1.5, [1])
    assert [spot.share for spot in found.groups[0].places] == [1]
