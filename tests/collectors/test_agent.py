import json
import os
import select
import socket
import stat

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import cli, python, record
from tracecorr_collectors import records
from tracecorr_collectors.agent.joining import FAN_OUT, NAMES, neighbours
from tracecorr_collectors.agent.probes import Prober

# Before the job's first step, a process of another user takes names of the agent's socket.
# It leaves once the first rank has stepped, and prints whatever it was sent.
CONTESTED = """
import json, os, socket, subprocess, sys, tracecorr
from tracecorr_collectors import settings
from tracecorr_collectors.agent.joining import names

taken, listens = names(settings.inherited().launch)[:{taken}], {listens}
here, there = socket.socketpair()
if not os.fork():
    os.setuid(54321)
    held, heard = [socket.socket(socket.AF_UNIX) for _ in taken], []
    for listener, name in zip(held, taken):
        listener.bind(name)
        listener.setblocking(False)
        if listens:
            listener.listen()
    there.send(b".")
    there.recv(1)
    for listener in held:
        try:
            while True:
                heard.append(listener.accept()[0].recv(99, socket.MSG_DONTWAIT).decode())
        except OSError:
            pass
    print(json.dumps(heard), flush=True)
    os._exit(0)
there.close()
here.recv(1)
tracecorr.step()
here.send(b".")
os.wait()
if len(taken) == 1:
    subprocess.run([sys.executable, "-c", "import tracecorr; tracecorr.step()"], check=True)
"""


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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process of another user")
@pytest.mark.parametrize(("taken", "listens"), [(1, True), (1, False), (NAMES, True)])
def test_another_users_socket_is_sent_nothing(tmp_path, taken, listens):
    done = record(tmp_path, *python(CONTESTED.format(taken=taken, listens=listens)))
    heard = json.loads(done.stdout)
    assert set(heard) == ({""} if listens else set())
    assert done.stderr.count("tracecorr: another") + done.stderr.count("probe is off") == 1
    assert len(list(tmp_path.glob("agent-*"))) == (taken < NAMES)
    if taken == NAMES:
        assert "agent_off" in codes(tracecorr.load(tmp_path))


def test_files_follow_the_umask_and_a_private_one_stays_private(tmp_path):
    def modes(*paths):
        return {stat.S_IMODE(path.stat().st_mode) for path in paths}

    run, trace = tmp_path / "run", tmp_path / "trace.json"
    record(run, *python("import tracecorr; tracecorr.step(); tracecorr.step()"), umask=0o027)
    assert (modes(run), modes(*run.iterdir())) == ({0o750}, {0o640})
    trace.touch(0o600)
    cli("export", run, "--to", "perfetto", "-o", trace, umask=0o022, check=True)
    assert modes(trace) == {0o600}
