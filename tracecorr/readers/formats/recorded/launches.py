"""What each `tracecorr run` wrote beside the logs: its manifest and the job's exit status."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracecorr.model.run import Status
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded import attempts, liveness
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.scan import NewerFormatError
from tracecorr_collectors import masking, records
from tracecorr_collectors.launch import early_failure


def is_manifest(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
        return head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") and b'"tracecorr run"' in head
    except OSError:
        return False


def is_exit_file(path: Path) -> bool:
    """By name, so that a damaged one is reported. A launch is 12 hexadecimal digits."""
    return bool(re.fullmatch(records.EXIT_PREFIX + r"[0-9a-f]{12}\.json", path.name))


def is_under_way(folder: Path) -> bool:
    """Whether a `tracecorr run` has begun in the folder, and not said that it ended."""
    begun, ended = (
        {file.name.removeprefix(prefix) for file in folder.glob(f"{prefix}*.json")}
        for prefix in (records.MANIFEST_PREFIX, records.EXIT_PREFIX)
    )
    return bool(begun - ended)


class Launches:
    def __init__(self, files: Sequence[Path]) -> None:
        self.warnings: list[RunWarning] = []
        # By launch, the exit files that `status` found to tell of its attempt.
        self.exits: dict[str, dict[str, Any]] = {}
        self._manifests: dict[str, dict[str, Any]] = {}
        for file in filter(is_manifest, files):
            manifest = self._json(file)
            version = manifest.get("format_version")
            if isinstance(version, int) and version > records.FORMAT_VERSION:
                raise NewerFormatError(file, version)
            self._manifests[str(manifest.get("launch"))] = manifest
            if "simulated" in manifest:
                self.warnings += warn("simulated", str(manifest["simulated"]))

    def manifest(self, logs: Sequence[Log]) -> dict[str, Any]:
        """The lowest rank's view of the job, since the wrapper may have run on another host."""
        process = logs[0].process
        launch = self._manifests.get(process["launch"], process)
        command = launch.get("command")
        # Masked again, as a run keeps whatever the tracecorr that recorded it let through.
        return {
            "command": masking.mask_command([*map(str, command)])
            if type(command) is list
            else None,
            "started_wall_ns": attempts.started(logs),
            "hardware": process.get("hardware"),
            "software": {**process["software"], **logs[0].joined.get("software", {})},
            "environment": masking.allowed_environment(process["environment"]),
        }

    def status(
        self, chosen: Sequence[Log], everything: Sequence[Log], agents: Sequence[Log]
    ) -> Status:
        """As the ranks and their launchers tell it. A hang or a death may yet overrule that."""
        unended = [log for log in chosen if log.exit_flags is None and not exit_file(log).exists()]
        alive = liveness.any_alive(unended, agents)
        status, self.exits = self.ending(chosen, everything)
        return "running" if alive else status

    def ending(
        self, attempt: Sequence[Log], everything: Sequence[Log]
    ) -> tuple[Status, dict[str, dict[str, Any]]]:
        """The status of an attempt that is over, and by launch the exit files that tell of it."""
        files = {log.process["launch"]: exit_file(log) for log in attempt}
        went_on, exits = _went_on(attempt, everything), {}
        if not went_on:
            exits = {name: self._json(path) for name, path in files.items() if path.exists()}
        statuses = [exits.get(name, {}).get("status") for name in files]
        if any(statuses) or any(log.exit_flags for log in attempt):
            return "failed", exits
        if None not in statuses or all(log.has_left for log in attempt if log.exit_flags is None):
            return "completed", exits
        return "failed" if went_on else "unknown", exits

    def why_no_ranks(self, files: Sequence[Path]) -> str:
        statuses = (self._json(file).get("status") for file in filter(is_exit_file, files))
        failed = next((each for each in statuses if each and isinstance(each, int)), None)
        if failed is None:
            return "no rank ever reported, so the run holds no data"
        return early_failure(failed)

    def _json(self, path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            self.warnings += warn("unreadable_file", f"{path}: {error}")
            return {}


def _went_on(chosen: Sequence[Log], everything: Sequence[Log]) -> bool:
    """Whether the command went on to something else, so that its end is not this attempt's."""
    # Host by host, as their wall clocks may differ.
    newest = {
        _origin(log): log.process["wall_ns"]
        for log in sorted(chosen, key=lambda log: log.process["wall_ns"])
    }
    return any(log.process["wall_ns"] > newest.get(_origin(log), 1 << 63) for log in everything)


def _origin(log: Log) -> tuple[str, str]:
    return log.process["launch"], log.process["clock"]


def exit_file(log: Log) -> Path:
    return log.path.parent / Path(f"{records.EXIT_PREFIX}{log.process['launch']}.json").name
