"""Where the user asked for news to go."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from tracecorr.errors import InputError
from tracecorr.monitor.outlets import addresses

WEBHOOK_VARIABLE = "TRACECORR_WEBHOOK"


@dataclass(frozen=True)
class Wishes:
    """The values of --webhook, --on-finding, --prometheus, --log-to and --auto-profile."""

    webhooks: tuple[str, ...] = field(default=(), repr=False)
    commands: tuple[str, ...] = field(default=(), repr=False)
    prometheus: tuple[str, ...] = ()
    log_to: tuple[str, ...] = ()
    auto_profile: bool = False

    @classmethod
    def given(
        cls,
        webhooks: Iterable[str] | None = None,
        commands: Iterable[str] | None = None,
        prometheus: Iterable[str] | None = None,
        log_to: Iterable[str] | None = None,
        auto_profile: bool = False,
    ) -> Wishes:
        """The flags and TRACECORR_WEBHOOK, which is removed so that no child inherits it."""
        urls = [*(webhooks or ()), *os.environ.pop(WEBHOOK_VARIABLE, "").split()]
        flags = (urls, commands, prometheus, log_to)
        hooks, commands, prometheus, log_to = (tuple(dict.fromkeys(each or ())) for each in flags)
        return cls(hooks, commands, prometheus, log_to, auto_profile)

    def __bool__(self) -> bool:
        return any(asdict(self).values())

    def check(self) -> None:
        """Raises InputError for what can be seen to be wrong without sending or binding."""
        for url in self.webhooks:
            addresses.receiver(url)
        if not all(command.strip() for command in self.commands):
            raise InputError("--on-finding: the command is empty")
        for spec in self.prometheus:
            if addresses.is_text_file(spec):
                addresses.check_text_file(spec)
            else:
                addresses.host_and_port(spec)
        for spec in self.log_to:
            from tracecorr.monitor.outlets import trackers

            trackers.check(spec)

    def to_json(self) -> str:
        """One line. It holds secrets, so it belongs in a pipe, and in no file or command line."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Wishes:
        given = json.loads(text).items()
        own: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in given}
        return cls(**own)
