import select
import socket

import pytest

from tracecorr_collectors import records
from tracecorr_collectors.agent.joining import FAN_OUT, neighbours
from tracecorr_collectors.agent.probes import Prober


def test_a_thousand_agents_form_one_shallow_tree_with_a_bounded_load():
    links = {index: [n for n in neighbours(index) if n < 1000] for index in range(1000)}
    assert max(map(len, links.values())) == FAN_OUT + 1
    assert all(index in links[other] for index in links for other in links[index])
    reached = {0}
    for _ in range(4):
        reached |= {other for index in reached for other in links[index]}
    assert len(reached) == 1000


@pytest.mark.parametrize(("secret", "answered"), [(b"this job", True), (b"another job", False)])
def test_only_this_jobs_probes_are_answered(secret, answered):
    samples = []
    with (
        socket.socket(type=socket.SOCK_DGRAM) as here,
        socket.socket(type=socket.SOCK_DGRAM) as there,
    ):
        for link in (here, there):
            link.bind(("127.0.0.1", 0))
        probers = {
            here: Prober(here, secret, "a", [there.getsockname()], samples.append),
            there: Prober(there, b"this job", "b", [], samples.append),
        }
        for junk in (b"", b"x" * 49, b"x" * 2000):
            here.sendto(junk, there.getsockname())
        probers[here].tick()
        heard = False
        while ready := select.select(list(probers), [], [], 0.3)[0]:
            heard |= here in ready
            probers[ready[0]].receive()
    assert (heard, len(samples)) == (answered, int(answered))
    for clock, ours, theirs, bound in samples:
        assert clock == records.clock_digest("b")
        assert abs(ours - theirs) <= bound + 1
