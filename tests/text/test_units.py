"""The units that people type."""

import pytest

import tracecorr
from tracecorr.text import units


@pytest.mark.parametrize(
    "text",
    ["10Gbit", "10 Gbit/s", "10gbit", "10Gbps", "10Gb/s", "1.25GB/s", "1250 MByte/s", "1e4Mbit"],
)
def test_ways_to_type_a_bandwidth(text):
    assert units.bandwidth(text) == 1.25e9


@pytest.mark.parametrize(
    ("parse", "text", "words"),
    [
        *[(units.bandwidth, text, "needs a unit") for text in ("100", "10G", "20ms")],
        *[(units.bandwidth, text, "bits or bytes; write") for text in ("10gbps", "10GB", "1gb/s")],
        *[(units.bandwidth, text, "no link's") for text in ("0Gbit", "-1Gbit", "1e30Gbit")],
        (units.bandwidth, "1,200Mbit", "comma"),
        (units.bandwidth, "nan", "not a quantity"),
        (units.latency, "20", "needs a unit"),
        (units.latency, "-5ms", "no link's"),
        (units.price, "-1", "not a price"),
    ],
)
def test_an_ambiguous_or_impossible_value_is_refused(parse, text, words):
    with pytest.raises(tracecorr.InputError, match=words):
        parse(text)
