"""Puts questions to the agents of a running job. `agent/answering.py` is the other side."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracecorr.errors import InputError
from tracecorr.model.histories import Frame
from tracecorr.model.whereabouts import Glimpse, Sample
from tracecorr.readers.formats.recorded.launches import is_under_way
from tracecorr_collectors import host, records
from tracecorr_collectors.questions import FOLDER, QUESTION, NotPrivateError, Questions
from tracecorr_collectors.speaking import lives

POLL_S = 0.05
# For the first answer, and then for each further one.
PATIENCE_S, MORE_PATIENCE_S = 8.0, 4.0
# The agents that see this folder answer within so long of each other.
DIRECT_S = 1.2


class Outcome(msgspec.Struct):
    """A rank's word on a profiler window. `steps` are the whole ones in its trace."""

    window: tuple[int, int]
    why: str | None
    file: str | None = None
    steps: tuple[int, int] | None = None
    instead: tuple[int, int] | None = None


class RankState(msgspec.Struct):
    rank: int
    world_size: int
    job: str | None
    wall_ns: int
    step: int
    step_s: float | None
    in_step_s: float
    still_s: float
    phase: str | None
    stopped: bool
    outcomes: list[Outcome]
    profiled_ago_s: float | None
    samples: list[tuple[float, int, str | None, list[int]]] = []


class Answer(msgspec.Struct):
    """One host's."""

    agent: str
    host: str
    folder: str
    stack_hz: float
    ranks: list[RankState]
    frames: list[tuple[str, int, str]]

    def glimpses(self) -> Iterator[Glimpse]:
        frames = [Frame(file, line or None, function) for file, line, function in self.frames]
        for own in self.ranks:
            samples = [
                Sample(age_s, worker > 0, phase, tuple(frames[at] for at in stack))
                for age_s, worker, phase, stack in own.samples
            ]
            yield Glimpse(own.rank, self.host, own.step, own.still_s, own.stopped, samples)


def ranks(answers: Sequence[Answer]) -> list[RankState]:
    return [own for answer in answers for own in answer.ranks]


def world_size(answers: Sequence[Answer]) -> int:
    return max((max(own.world_size, own.rank + 1) for own in ranks(answers)), default=1)


class Asker:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not folder.is_dir():
            raise InputError(f"{folder}: there is no such run folder")
        patterns = f"{records.MANIFEST_PREFIX}*.json", f"*{records.LOG_SUFFIX}"
        files = [file for pattern in patterns for file in folder.glob(pattern)]
        if not files:
            raise InputError(f"{folder}: it is not a folder that `tracecorr run` writes to")
        self._manifests = [file for file in files if file.suffix == ".json"]
        self.check_running()
        self._owners = {file.lstat().st_uid for file in files}
        self._questions = Questions(str(folder), self._own_id())
        # The agent that reaches the hosts with another folder, and those that need no reaching.
        self._route: dict[str, Any] = {}

    def has_ended(self) -> bool:
        """A wrapper on another host, as around ssh, leaves no manifest here."""
        return bool(self._manifests) and not is_under_way(self.folder)

    def check_running(self) -> None:
        if self.has_ended():
            raise self._ended()

    def everyone(self, **question: Any) -> list[Answer]:
        """The answers of as many of the job's hosts as can be reached."""

        def is_whole(found: list[Answer]) -> bool:
            return len(ranks(found := _one_job(found))) >= world_size(found)

        answers = self._ask(question, is_whole, DIRECT_S)
        if not answers:
            raise self._silent()
        if not is_whole(answers):
            near = [each.agent for each in answers]
            self._route = {"via": _one_job(answers)[0].agent, "skip": near}
            answers = self._ask(question, is_whole, MORE_PATIENCE_S) or answers
        return _one_job(answers)

    def again(self, earlier: Sequence[Answer], **question: Any) -> list[Answer]:
        """Only those agents answer, so an attempt that has taken their place does not."""
        to = [each.agent for each in earlier]
        return self._ask({**question, "to": to}, lambda got: len(got) >= len(to), MORE_PATIENCE_S)

    def _ask(
        self, question: dict[str, Any], is_whole: Callable[[list[Answer]], bool], more_s: float
    ) -> list[Answer]:
        found: dict[str, Answer] = {}
        name, deadline = None, time.monotonic() + PATIENCE_S
        try:
            name = self._questions.pose({**question, **self._route})
            while not is_whole([*found.values()]) and time.monotonic() < deadline:
                time.sleep(POLL_S)
                for agent in sorted(set(self._questions.names(name)) - {QUESTION, *found}):
                    # A file's name may hold bytes that are no text, which only `json` takes.
                    content = json.loads(self._questions.read(name, agent))
                    found[agent] = msgspec.convert(content, Answer)
                    deadline = time.monotonic() + more_s
                if not found and self.has_ended():
                    break
        except NotPrivateError as error:
            raise InputError(
                f"{self.folder / FOLDER}: {error.strerror}, so no agent would trust it. Remove "
                "it; or else this file system keeps no owners and modes"
            ) from error
        except OSError as error:
            raise InputError(f"{self.folder}: cannot ask the job ({error.strerror})") from error
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{self.folder}: an agent's answer is not understood") from error
        finally:
            self._questions.withdraw(name)
        return [*found.values()]

    def _own_id(self) -> int:
        """As the file system knows us, which a file server may do by another number."""
        own = os.geteuid()
        if own not in self._owners:
            with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=self.folder) as file:
                own = os.fstat(file.fileno()).st_uid
        if own not in self._owners:
            users = " or ".join(map(str, sorted(self._owners)))
            raise InputError(f"{self.folder}: only the job's owner, user {users}, can ask it")
        return own

    def _ended(self) -> InputError:
        command = shlex.join(["tracecorr", "analyze", str(self.folder)])
        return InputError(f"{self.folder}: the job has ended. For its verdict: {command}")

    def _silent(self) -> InputError:
        if self.has_ended() or (self._manifests and all(map(_is_gone, self._manifests))):
            return self._ended()
        return InputError(
            f"{self.folder}: no agent answered in {PATIENCE_S:.0f} s. The job has no rank yet, or "
            "it was killed, or it runs without an agent"
        )


def has_wrapper(folder: Path) -> bool:
    """Whether a wrapper has begun in the folder, and has neither ended nor been killed."""
    begun = folder.glob(f"{records.MANIFEST_PREFIX}*.json") if folder.is_dir() else ()
    ends = {f: f.name.replace(records.MANIFEST_PREFIX, records.EXIT_PREFIX, 1) for f in begun}
    return any(not (folder / end).exists() and not _is_gone(f) for f, end in ends.items())


def _is_gone(manifest: Path) -> bool:
    """Whether its wrapper ran on this host, and no longer does."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        facts = json.loads(host.read(str(manifest)))
        return facts["clock"] == host.clock_id() and not lives(int(facts["pid"]))
    return False


def _one_job(answers: Sequence[Answer]) -> list[Answer]:
    """A folder may hold several. The newest of those that train is meant, with each rank once."""
    jobs: dict[str | None, dict[int, RankState]] = defaultdict(dict)
    for own in sorted(ranks(answers), key=lambda own: (own.step > 0, own.wall_ns)):
        jobs[own.job][own.rank] = own
    chosen = max(
        jobs.values(),
        key=lambda job: max(
            (own.step > 0, own.job is not None, own.wall_ns) for own in job.values()
        ),
        default={},
    )
    kept = (
        msgspec.structs.replace(each, ranks=[r for r in each.ranks if chosen.get(r.rank) is r])
        for each in answers
    )
    return [each for each in kept if each.ranks]
