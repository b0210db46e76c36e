"""`stacks`, `profile` and `--auto-profile` on real jobs, on CPUs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import TRACECORR, cli, environment, eventually, side_by_side, wrapped
from testkit.paths import SCRIPTS
from testkit.real import hosts
from testkit.real.hosts import MASTER, Hosts
from tracecorr.errors import InputError
from tracecorr.monitor import asking, profiling
from tracecorr.monitor.asking import Asker
from tracecorr_collectors.questions import FOLDER, QUESTION

PLAIN = """
import os, sys, time, tracecorr
def stuck():
    while os.path.exists(f"{sys.argv[1]}/stick-{os.environ['RANK']}"): time.sleep(0.05)
for step in range(10**6):
    with tracecorr.phase("work"):
        time.sleep(0.05)
    stuck()
    tracecorr.step()
    if step == 2:
        with open(f"{sys.argv[1]}/began-{os.environ['RANK']}", "w") as file: file.write(str(os.getpid()))
    if os.path.exists(f"{sys.argv[1]}/stop"): break
"""  # noqa: E501


def until_begun(folder, ranks):
    eventually(lambda: len(list(folder.glob("began-*"))) == ranks, 200)


def until_still(run, rank):
    def is_still():
        return any(r.rank == rank and r.still_s > 1 for r in asking.ranks(Asker(run).everyone()))

    eventually(is_still)


def refusal(*arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


@contextlib.contextmanager
def plain_job(folder, ranks, world_size, *flags):
    (folder / "plain.py").write_text(PLAIN)
    one = f"RANK=$r WORLD_SIZE={world_size} {sys.executable} {folder}/plain.py {folder}"
    job = f"for r in $(seq 0 {ranks - 1}); do {one} & done; wait"
    with wrapped(folder / "run", ["--no-report", *flags], "sh", "-c", job) as (wrapper, _):
        until_begun(folder, ranks)
        yield folder / "run"
        (folder / "stop").touch()
        assert wrapper.wait(60) == 0


def stuck_stopped_and_missing(folder):
    with plain_job(folder, 4, 5) as run:
        (folder / "stick-2").touch()
        pid = int((folder / "began-3").read_text())
        os.kill(pid, signal.SIGSTOP)
        until_still(run, 2)
        said = cli("stacks", run, check=True).stdout
        os.kill(pid, signal.SIGCONT)
        (folder / "stick-2").unlink()
    head, stopped, stuck, rest = said.split("\n\n")
    assert "4 ranks of 5" in head
    assert "Not seen: rank 4." in head
    assert stopped.startswith("Rank 3 on")
    assert "stopped by a signal" in stopped
    assert stuck.startswith("Rank 2 on")
    assert "plain.py:4 stuck, outside any known phase\n          from plain.py:8 <module>" in stuck
    assert rest.startswith("Ranks 0-1 on")
    assert 'plain.py:7 <module>, in "work"' in rest
    for verb in ("stacks", "profile"):
        assert "the job has ended" in refusal(verb, run)
    assert not list(run.glob(".*"))


def no_torch_no_stacks_and_strangers(folder):
    with plain_job(folder, 1, 1, "--stack-hz", 0) as run:
        said = cli("stacks", run, check=True).stdout
        assert "No stacks for rank 0, as the job runs with --stack-hz 0" in said
        assert 'in "work"' in said
        assert "No trace on rank 0: it does not use torch" in refusal("profile", run)

        # Questions where others could have put them stay unanswered, while a private one is not.
        question = run / FOLDER / "open"
        (run / FOLDER).mkdir(0o700)
        for name, spoil in {"open": (os.chmod, 0o777), "theirs": (os.chown, 12345, -1)}.items():
            (own := run / FOLDER / name).mkdir(0o700)
            try:
                spoil[0](own, *spoil[1:])
            except PermissionError:  # only root can give a folder away
                continue
            (own / QUESTION).write_text("{}")
        asker = Asker(run)
        assert asker.again(asker.everyone())
        assert {file.name for file in run.glob(f"{FOLDER}/*/*")} == {QUESTION}
        question.parent.chmod(0o777)
        with pytest.raises(InputError, match="not private to the job's owner"):
            asker.everyone()


class TwoHosts:
    def __init__(self, folder, cluster, shared, *flags):
        self.folder, self.cluster = folder, cluster
        self.runs = [folder / ("run" if shared else f"run{at}") for at in range(2)]
        self.wrappers = [self._start(at, flags) for at in range(2)]
        until_begun(folder, 2)

    def _start(self, at, flags):
        place = f"RANK={at} WORLD_SIZE=2 MASTER_ADDR={MASTER} MASTER_PORT=29500".split()
        job = ["env", *place, sys.executable, SCRIPTS / "askable.py", self.folder]
        wrapper = [*TRACECORR, "run", "-o", self.runs[at], "--no-report", *flags, "--", *job]
        with (self.folder / f"said{at}").open("w") as said:
            command = self.cluster.on(at, *wrapper, own_clock=False)
            variables = environment(GLOO_SOCKET_IFNAME="eth0")
            return subprocess.Popen(command, env=variables, stdout=said, stderr=said)

    def ask(self, verb, at, *flags):
        """From outside the namespaces, as from a login node that reaches no port of the job."""
        return cli(verb, self.runs[at], *flags, check=True).stdout

    def end(self):
        (self.folder / "stop").touch()
        assert [wrapper.wait(60) for wrapper in self.wrappers] == [0, 0]
        assert not [file for run in self.runs for file in run.glob(f"{FOLDER}*")]


def a_folder_each(folder):
    with Hosts(2) as cluster:
        job = TwoHosts(folder, cluster, False)
        # Two people ask at once, each on another host.
        asked = side_by_side(lambda at: job.ask("profile", at, "--json", "--steps", 20), [0, 1])
        (folder / "starve-1").touch()
        until_still(job.runs[0], 1)
        where = json.loads(job.ask("stacks", 0, "--json"))
        (folder / "starve-1").unlink()
        job.end()
    profiled = set()
    for at, answer in ((at, json.loads(text)) for at, text in asked.items()):
        first, last = answer["steps"]
        assert last - first == 19
        assert [(r["host"], r["here"], r["steps"], r["problem"]) for r in answer["ranks"]] == [
            (f"host{rank}", rank == at, [first, last], None) for rank in range(2)
        ]
        assert all(os.path.isfile(each["trace"]) for each in answer["ranks"])
        profiled |= set(range(first, last + 1))
    operators = tracecorr.load(*job.runs).to_pandas("operators").dropna(subset="step")
    assert [set(own["step"]) for _, own in operators.groupby("rank")] == [profiled, profiled]

    odd, other = where["groups"]
    assert (odd["ranks"], odd["hosts"], other["ranks"]) == ([1], ["host1"], [0])
    assert odd["steps"] == other["steps"]
    assert odd["places"][0]["phase"] == "data"
    assert odd["workers"][0]["frames"][0]["function"] == "decode"
    assert "all_reduce" in [frame["function"] for frame in other["places"][0]["frames"]]


def one_folder_and_auto_profile(folder):
    def alerts():
        lines = (folder / "alerts").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if each["finding"]["cause"] == "compute"]

    (folder / "slow-1").touch()
    (folder / "alerts").touch()
    with Hosts(2) as cluster:
        tell = f"cat >> {folder / 'alerts'}"
        job = TwoHosts(folder, cluster, True, "--auto-profile", "--on-finding", tell)
        eventually(lambda: len(alerts()) > 1, 120)
        where = job.ask("stacks", 0)
        job.end()
    assert where.split("\n\n")[1].startswith("Rank 1 on host1")
    assert " dawdle, in the forward pass" in where.split("\n\n")[1]
    opened, updated, closed = alerts()
    assert [each["event"] for each in alerts()] == ["opened", "updated", "closed"]
    assert opened["text"].endswith(f"tracecorr profile {job.runs[0]}")
    assert "askable::dawdle takes" in updated["text"]
    for each in (updated, closed):
        assert any("askable::dawdle" in line for line in each["finding"]["evidence"])
    assert len(list(job.runs[0].glob("*.steps-*"))) == 2
    assert not codes(tracecorr.load(job.runs[0])) & {"profile_shortened", "profile_missing"}


SCENES = [stuck_stopped_and_missing, no_torch_no_stacks_and_strangers]
ON_HOSTS = [a_folder_each, one_folder_and_auto_profile]


@pytest.fixture(scope="module")
def played(request, tmp_path_factory):
    """Side by side, since the jobs mostly sleep."""
    items = [item for item in request.session.items if item.originalname == "test_a_running_job"]
    scenes = [item.callspec.params["scene"] for item in items]
    scenes = [each for each in scenes if each not in ON_HOSTS or not hosts.unavailable(())]
    with ThreadPoolExecutor(len(scenes) + 1) as pool:
        return {s: pool.submit(s, tmp_path_factory.mktemp(s.__name__)) for s in scenes}


@pytest.mark.parametrize("scene", [*SCENES, *ON_HOSTS])
def test_a_running_job(played, scene):
    if scene not in played:
        pytest.skip(hosts.unavailable(()))
    played[scene].result()


def test_what_is_no_running_job_of_ours_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such run folder"):
        Asker(tmp_path / "missing")
    with pytest.raises(InputError, match="not a folder that `tracecorr run` writes to"):
        Asker(tmp_path)
    (manifest := tmp_path / "manifest-0123456789ab.json").write_text("{}")
    monkeypatch.setattr(asking, "PATIENCE_S", 0.1)
    with pytest.raises(InputError, match="no agent answered"):
        profiling.take(Asker(tmp_path), 3)
    assert list(tmp_path.iterdir()) == [manifest]
    if os.geteuid() == 0:
        os.chown(manifest, 12345, -1)
        with pytest.raises(InputError, match="only the job's owner, user 12345"):
            Asker(tmp_path)
