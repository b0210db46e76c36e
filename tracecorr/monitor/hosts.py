"""A job as one of its wrappers sees it: the run folder, and the mirror of other hosts' logs."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.monitor.following import Follower
from tracecorr.monitor.outlets import Outlet
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.source import Source
from tracecorr_collectors.speaking import Speaking, lives


class HostFollower(Follower):
    def __init__(
        self, folder: Path, outlet: Outlet, launch: str, auto_profile: bool = False
    ) -> None:
        super().__init__(Source([folder]), outlet, launch, auto_profile)
        self._folder, self._files = folder, Speaking(folder, launch)
        self._gave_up = False

    def open(self) -> None:
        agent = self._files.agent()
        in_touch = agent is not None and lives(agent)
        copies = self._files.latest_copies(agent) if agent and in_touch else []
        known = self._recording.logs if self._recording else ()
        opened = Opened(replace(self._source, paths=[self._folder, *copies]), known)
        if opened.recording is None:
            raise InputError(f"{self._folder}: no rank has reported")
        self.opened = opened
        # A host whose agent has died will be replaced. If agents never met, rank 0's host leads.
        self._leads = opened.recording.ranks[0].rank == 0 if agent is None else in_touch
        if self._gave_up and self._is_outlasted():
            opened.recording = replace(opened.recording, status="failed")

    @property
    def launches(self) -> set[str]:
        return self._recording.launches if self._recording else set()

    def sees_all_ranks(self) -> bool:
        with contextlib.suppress(InputError):
            self.open()
        ranks = self._recording.ranks if self._recording else []
        return bool(ranks) and len(ranks) >= ranks[0].world_size

    def others_outlast_failure(self) -> bool:
        """Whether our command has failed, and some rank elsewhere is not yet known to be gone."""
        with contextlib.suppress(InputError):
            self.open()
        return self._is_outlasted()

    def give_others_up(self) -> None:
        """A host that is lost never says so, and its ranks would seem to run on for minutes."""
        self._gave_up = True

    @property
    def _recording(self) -> Recording | None:
        return self.opened.recording if self.opened else None

    def _is_outlasted(self) -> bool:
        recording = self._recording
        if recording is None or recording.status != "running":
            return False
        return bool(recording.launched.exits.get(self._launch or "", {}).get("status"))
