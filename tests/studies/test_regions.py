"""Jobs on other links, against arithmetic done by hand."""

import json

import pytest

import tracecorr
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.programs import AwaitAll, Collective, Work, pipeline
from testkit.simulated.simulation import Simulation
from tracecorr.studies.network import GOODPUT

WORLD = (0, 1, 2, 3)
# So that a megabyte takes 10 ms.
RATE = 1e8 / GOODPUT


def job(members=lambda rank: WORLD, op="all_reduce", ms=1, hidden=0, **options):
    def program(rank, step):
        yield Work("forward", 20)
        yield Collective(members(rank), ms, op, blocking=False, size=4_000_000)
        yield Work("backward", hidden)
        yield AwaitAll()

    return Simulation(4, 6, program).run(**options)


@pytest.mark.parametrize(
    ("op", "regions", "sent_mb"),
    [
        ("all_reduce", "0-1,2-3", 6),
        ("all_reduce", "0,2/1,3", 12),
        ("all_gather", "0-1,2-3", 3),
        ("all_to_all", "0-1,2-3", 4),
    ],
)
def test_each_region_sends_its_part_of_the_algorithm(op, regions, sent_mb):
    found = tracecorr.whatif(
        job(op=op), bandwidth=RATE, regions=regions, egress_price=0.02, gpu_price=3.6
    )
    assert found.predicted_step_time_s == pytest.approx(0.02 + sent_mb / 100)
    assert found.links.placement.crossing_bytes == 2e6 * sent_mb
    cost = 0.004 * found.predicted_step_time_s + 2e-3 * sent_mb * 0.02
    assert found.links.placement.step_cost == pytest.approx(cost)
    times = [each.step_time_s for each in found.links.sweep]
    assert times == sorted(times, reverse=True)


def test_groups_that_cross_at_once_share_the_link_and_one_within_a_region_is_unchanged():
    run = job(lambda rank: (rank % 2, rank % 2 + 2))
    across = tracecorr.whatif(run, bandwidth=RATE, regions="0-1,2-3")
    within = tracecorr.whatif(run, bandwidth=RATE, regions=[[0, 2], [1, 3]])
    assert across.predicted_step_time_s == pytest.approx(0.02 + 0.08)
    assert (within.speedup, within.links.placement.crossing_bytes) == (1, 0)


def test_compute_hides_the_slower_transfer_and_latency_counts_each_crossing():
    assert tracecorr.whatif(job(hidden=70), bandwidth=RATE, regions="0-1,2-3").speedup == 1
    found = tracecorr.whatif(job(), latency="20ms", regions="0-1,2-3")
    assert found.predicted_step_time_s == pytest.approx(0.021 + 3 * 0.02)


def test_a_faster_link_helps_between_hosts_but_not_where_the_old_ones_stay():
    run = job(ms=200, host=lambda rank: f"node{rank}")
    assert tracecorr.whatif(run, bandwidth=RATE).predicted_step_time_s == pytest.approx(0.08)
    assert tracecorr.whatif(run, bandwidth=RATE, regions="0-1,2-3").speedup == 1


def test_the_cuts_of_a_job_with_two_dimensions_are_ranked():
    def program(rank, step):
        for action in pipeline(2, replicas=2)(rank, step):
            yield action._replace(size=10**8) if isinstance(action, Collective) else action

    cuts = tracecorr.whatif(
        Simulation(4, 6, program).run(), bandwidth="1Gbit", regions="0-1,2-3"
    ).links.cuts
    named = [(each.name, each.regions) for each in cuts]
    assert named == [("pipeline", ["0,2", "1,3"]), ("data parallel", ["0-1", "2-3"])]


def test_unknown_sizes_predict_nothing():
    simulation = Simulation(2, 6, lambda *_: [Work("forward", 5), Collective((0, 1), size=None)])
    found = tracecorr.whatif(simulation.run(), bandwidth="1Gbit", regions="0,1")
    assert (found.speedup, "sizes" in found.reason) == (None, True)
    delayed = tracecorr.whatif(simulation.run(), latency="5ms", regions="0,1", egress_price=1)
    assert (delayed.links.placement.crossing_bytes, delayed.links.placement.step_cost) == (
        None,
        None,
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "say which to part"),
        ({"regions": "0-1,2"}, "no region holds rank 3"),
        ({"regions": "0-2,2-3"}, "more than one region holds rank 2"),
        ({"regions": "0-3,4-7"}, "does not have ranks 4-7"),
        ({"regions": "0-3"}, "two or more"),
        ({"regions": "0-1,2-3", "balance": True}, "one thing at a time"),
    ],
)
def test_an_impossible_placement_says_why(options, words):
    with pytest.raises(tracecorr.InputError, match=words):
        tracecorr.whatif(job(), bandwidth="1Gbit", **options)


def test_the_command_takes_a_file_and_flags_override_it(tmp_path):
    arguments = "whatif", SAMPLES / "pipeline-heavy-stage", "--regions", "0-1,2-3", "--prices"
    example = SAMPLES.parent / "examples" / "two-regions.toml"
    done = cli(*arguments, example, "--bandwidth", "10Mbit", "--json", check=True)
    links = json.loads(done.stdout)["links"]
    assert links["placement"]["bandwidth_bytes_per_s"] == 1.25e6
    assert links["placement"]["step_cost"] > links["measured_step_cost"]
    assert "cut across" in cli(*arguments, example, check=True).stdout
    (tmp_path / "bad.toml").write_text("bandwidth = 10")
    assert "bad.toml: bandwidth: '10' needs a unit" in cli(*arguments, tmp_path / "bad.toml").stderr
