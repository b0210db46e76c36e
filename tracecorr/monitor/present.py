"""What holds of a job now, as opposed to in the steps that it has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracecorr.analysis.measures.whereabouts import whereabouts
from tracecorr.errors import InputError
from tracecorr.model.whereabouts import Whereabouts
from tracecorr.monitor import alert_log, asking
from tracecorr.monitor.alert_log import Logged
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr_collectors import host, records
from tracecorr_collectors.agent.stack_samples import LATEST_S
from tracecorr_collectors.speaking import Speaking

# A step is overdue after this long, which a file server's delay stays under, and this many steps.
OVERDUE_S, OVERDUE_STEPS = 8.0, 3
ASKING_PERIOD_S = 5.0
# The wrapper that raises alerts beats every second.
BEAT_S = 15.0


@dataclass(frozen=True)
class Overdue:
    """No step has ended for so long. Without a `step`, that is since the ranks started."""

    seconds: float
    step: int | None
    usual_s: float
    # Where the ranks are, or why they could not be asked. None until they have answered.
    places: Whereabouts | str | None


@dataclass(frozen=True)
class Present:
    # Whether the files may yet change; and whether that is as a further attempt is starting.
    under_way: bool = False
    restarting: bool = False
    overdue: Overdue | None = None
    # Whether a wrapper with this folder is the one that raises the job's alerts.
    monitored: bool = False
    open_alerts: Sequence[Logged] = ()
    past_alerts: Sequence[Logged] = ()


class Lookout:
    """Give it each new state of one run folder."""

    def __init__(self) -> None:
        self._steps: object = None
        self._beat: object = None
        # On our own clock, as another host's may be hours off.
        self._stepped_at = self._beat_at = self._asked_at = -float("inf")
        self._places: tuple[object, Whereabouts | str | None] = None, None
        self._asking = threading.Thread()

    def look(self, recording: Recording, latest: bool = True) -> Present:
        """`latest` is False if an attempt was asked for, which no other then replaces."""
        folder, running = recording.ranks[0].path.parent, recording.status == "running"
        ended = recording.launchers_ended and not asking.has_wrapper(folder)
        under_way = running or (latest and not ended)
        later = _later(recording) if under_way and not running else []
        alive = recording.of_ranks(later) if later else recording
        if (beat := Speaking(folder, "").beat()) != self._beat:
            self._beat, self._beat_at = beat, time.monotonic()
        alerts = alert_log.read(folder)
        lasting = [
            e for e in alerts if under_way and e.closed_s is None and _runs(folder, e.launch)
        ]
        return Present(
            under_way=under_way,
            restarting=bool(later) and alive.status == "running",
            overdue=self._overdue(alive, folder) if alive.status == "running" else None,
            monitored=beat is not None and time.monotonic() < self._beat_at + BEAT_S,
            open_alerts=lasting,
            past_alerts=[each for each in alerts if each not in lasting],
        )

    def _overdue(self, recording: Recording, folder: Path) -> Overdue | None:
        now, ranks = time.monotonic(), recording.ranks
        steps = [(log.path, log.steps.stop) for log in ranks]
        if steps != self._steps:
            self._steps, self._stepped_at = steps, now
        heard: dict[str, int] = {}
        for log in sorted([*ranks, *recording.agents], key=lambda log: log.last_wall_ns):
            heard[log.process["clock"]] = log.last_wall_ns
        quiet_s = min(_quiet_s(log, heard[log.process["clock"]]) for log in ranks)
        self._stepped_at = min(self._stepped_at, now - quiet_s)
        seconds, usual_s = now - self._stepped_at, max(log.mean_step_ns for log in ranks) / 1e9
        if seconds < max(OVERDUE_S, OVERDUE_STEPS * usual_s):
            return None
        if now > self._asked_at + ASKING_PERIOD_S and not self._asking.is_alive():
            # Agents that are gone are waited for, and the page must not be.
            self._asking = threading.Thread(target=self._ask, args=(folder, steps), daemon=True)
            self._asked_at = now
            self._asking.start()
        asked_in, places = self._places
        last = recording.steps[-1] if recording.steps else None
        return Overdue(seconds, last, usual_s, places if asked_in == steps else None)

    def _ask(self, folder: Path, steps: object) -> None:
        try:
            answers = asking.Asker(folder).everyone(stacks=True)
            glimpses = [own for each in answers for own in each.glimpses()]
            if not glimpses:
                raise InputError("no agent knows of a rank")
            self._places = steps, whereabouts(glimpses, asking.world_size(answers), LATEST_S)
        except InputError as error:
            self._places = steps, str(error)


def _quiet_s(log: Log, heard_ns: int) -> float:
    """Since its last step, by its own host's clock. An agent writes while its ranks are silent."""
    last_ns = log.training_times()[1] if log.has_steps else log.process["started_ns"]
    now_ns = time.time_ns() if log.process["clock"] == host.clock_id() else heard_ns
    return max(float(now_ns - last_ns - log.to_wall_ns) / 1e9, 0)


def _later(recording: Recording) -> list[Log]:
    """An attempt is only chosen once it has taken a step."""
    newest = {log.process["clock"]: 0 for log in recording.ranks}
    for log in recording.ranks:
        newest[log.process["clock"]] = max(newest[log.process["clock"]], log.process["wall_ns"])
    last = max(newest.values())
    ranks = (log for log in recording.logs if not log.is_agent)
    return [log for log in ranks if log.process["wall_ns"] > newest.get(log.process["clock"], last)]


def _runs(folder: Path, launch: str) -> bool:
    return not (folder / Path(f"{records.EXIT_PREFIX}{launch}.json").name).exists()
