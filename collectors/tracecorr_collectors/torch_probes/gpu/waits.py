"""When the training stream waits for a collective, by whatever way it comes to.

It may wait for the collective's Work, for an event or a stream that lies behind the collective,
or for a host that waits for one of those. Each is a wait for a position among the lanes.
"""

from __future__ import annotations

from threading import get_ident
from time import monotonic_ns
from typing import Any, Callable, Hashable, NamedTuple, Sequence

import torch
import torch.distributed as dist

from ... import records
from ...guard import Guard
from ...loop import Loop
from ..wrapping import Gate, Hook, around, engine, in_backward, patch
from .device import Device
from .lanes import Position
from .tapes import Live, Tape


class Queued(NamedTuple):
    """Communications that one Work stands for. `start` is the time of their issue."""

    tape: Tape
    refs: Sequence[int]
    start: int
    aside: bool
    group: Hashable
    position: Position


class Waiting(NamedTuple):
    tape: Tape
    start: int
    refs: Sequence[int]
    flags: int = 0


class Waits:
    def __init__(self, loop: Loop, guard: Guard, device: Device) -> None:
        self._loop, self._device = loop, device
        # Then DDP waits for the futures that are taken during backward.
        self.ddp_has_hook = False
        self._wait_for_future: Hook = torch._C.Future.wait
        # What C++ will itself wait for, before the call that is under way returns.
        self._kept: list[Queued] | None = None
        self.gate = Gate()
        # The lowest id that has been waited for since this was last set.
        self.oldest_awaited = 0
        if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
            return
        self._patch_streams(guard)
        patch(dist, "_register_comm_hook", guard(self._hook_registered), guard(self.after_wait))
        enter, leave = guard(self._enter_cxx), guard(self._leave_cxx)
        for owner, name in (
            (engine(), "run_backward"),
            (dist, "_broadcast_coalesced"),
            (dist, "_verify_params_across_processes"),
            (torch._C._distributed_c10d.Reducer, "_rebuild_buckets"),
        ):
            setattr(owner, name, around(getattr(owner, name), enter, leave))

    # Collectives

    def ran(self, now: int, tape: Tape, refs: Sequence[int], start: int) -> None:
        """They ran on the current stream, or it has just been made to wait for them."""
        stream = tape.current()
        if tape.trains_on(stream):
            tape.mark(now)
            tape.ended(records.AWAIT, now, start, refs)
            return
        for ref in refs:
            tape.lanes.run(stream.stream_id, ref)
        if not tape.clock.one_queue:
            tape.mark(now, stream)
            tape.ended(records.DONE, now, start, refs)

    def queued(self, tape: Tape, refs: Sequence[int], start: int, group: Hashable) -> Queued:
        """The backend runs them once the current stream has come this far.

        A wait for a later Work of the group is not taken for theirs, which may have been unseen.
        """
        lanes, stream, lane = tape.lanes, tape.current(), ("work", refs[0])
        lanes.join(lane, lanes.position(stream.stream_id))
        for ref in refs:
            lanes.run(lane, ref)
        return Queued(tape, refs, start, not tape.trains_on(stream), group, lanes.position(lane))

    def before_wait(self, now: int, queued: Queued) -> Waiting | None:
        tape = self._device.tape()
        if tape is not queued.tape:
            return None
        return self._wait(now, tape, tape.current(), queued.position)

    def after_wait(self, now: int, waiting: Waiting, *_: Any) -> None:
        self.oldest_awaited = min(self.oldest_awaited, *waiting.refs)
        waiting.tape.mark(now)
        waiting.tape.ended(records.AWAIT, now, waiting.start, waiting.refs, waiting.flags)

    def kept_by_cxx(self, queued: Queued, get_future: Callable[[], Any]) -> None:
        """DDP waits for its buckets in C++, at the end of backward.

        Their ends would be lost in that one wait, so a stream of ours waits for each. That delays
        the reuse of the output's memory, which is harmless only because DDP keeps it anyway.
        """
        tape = queued.tape
        if self._kept is None:
            return
        self._kept.append(queued)
        if not in_backward() or tape.clock.one_queue or not isinstance(tape, Live):
            return
        future = get_future()
        if future.done():  # NCCL's is at once, and a wait for it then does not block the host
            stream, now = tape.clock.own_stream(queued.group), monotonic_ns()
            with torch.cuda.stream(stream):
                self._wait_for_future(future)
            tape.mark(now, stream)
            tape.ended(records.DONE, now, queued.start, queued.refs)

    def _hook_registered(self, *_: Any) -> None:
        self.ddp_has_hook = True

    def _enter_cxx(self, now: int, args: Any, kwargs: Any) -> bool | None:
        if self._kept is not None:
            return None
        self._kept = []
        return True

    def _leave_cxx(self, now: int, token: bool, result: Any, returned: bool) -> None:
        tape, kept, self._kept = self._device.tape(), self._kept or [], None
        kept = [each for each in kept if each.tape is tape]
        if tape is None or not kept or not returned:
            return
        refs = [ref for each in kept for ref in tape.lanes.awaited(each.position)]
        # What a hook issues on a side stream, once an earlier bucket is done, comes too late.
        starts = [each.start for each in kept if not each.aside and each.refs[0] in refs]
        if refs:
            self.after_wait(now, Waiting(tape, max(starts or [kept[0].start]), refs))

    def _wait(self, now: int, tape: Tape, stream: Any, position: Position) -> Waiting | None:
        if not tape.trains_on(stream):
            tape.lanes.join(stream.stream_id, position)
            return None
        refs = tape.lanes.awaited(position)
        if not refs:
            return None
        tape.mark(now)
        return Waiting(tape, now, refs)

    # Streams and events

    def _patch_streams(self, guard: Guard) -> None:
        cuda, after = torch.cuda, guard(self.after_wait)
        # The methods of torch.cuda.Stream go through those of the event; torch.Stream's do not.
        for owners, name, before in (
            ((cuda.Event, torch.Event), "record", self._record),
            ((cuda.Event, torch.Event), "wait", self._event_wait),
            ((cuda.Event, torch.Event), "synchronize", self._event_synchronize),
            ((cuda.Stream, torch.Stream), "wait_stream", self._wait_stream),
            ((cuda.Stream, torch.Stream), "synchronize", self._stream_synchronize),
            ((torch.Stream,), "wait_event", self._wait_event),
            ((torch._C,), "_cuda_synchronize", self._synchronize),
            ((torch._C,), "_accelerator_synchronizeDevice", self._synchronize),
        ):
            for owner in owners:
                patch(owner, name, guard(before), after, self.gate)
        recorded = guard(self._recorded)
        patch(torch.Stream, "record_event", lambda args, _: args[0], recorded, self.gate)

    def _tape(self, stream: Any = None) -> Tape | None:
        """None unless there is something to wait for, on the GPU of this stream."""
        tape = self._device.tape()
        if tape is None or not tape.lanes:
            return None
        return tape if stream is None or stream.device_index == tape.clock.device else None

    def _record(self, now: int, args: Any, kwargs: Any) -> None:
        self._recorded(now, _second(args, kwargs), args[0], True)

    def _recorded(self, now: int, stream: Any, event: Any, returned: bool) -> None:
        tape = self._tape(stream)
        if tape is not None and returned:
            position = tape.lanes.position((stream or tape.current()).stream_id)
            tape.lanes.place(_key(event), position)

    def _event_wait(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        return self._wait_for_event(now, _second(args, kwargs), args[0])

    def _wait_event(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        return self._wait_for_event(now, args[0], _second(args, kwargs))

    def _wait_for_event(self, now: int, stream: Any, event: Any) -> Waiting | None:
        tape = self._tape(stream)
        if tape is None:
            return None
        return self._wait(now, tape, stream or tape.current(), tape.lanes.position(_key(event)))

    def _wait_stream(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        tape, stream, other = self._device.tape(), args[0], _second(args, kwargs)
        if tape is None or {stream.device_index, other.device_index} != {tape.clock.device}:
            return None
        if tape.trains_on(other):
            tape.mark(now)  # when the side stream's next collective was ready to go
            tape.handed_over = True
        return self._wait(now, tape, stream, tape.lanes.position(other.stream_id))

    def _event_synchronize(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        return self._host_waits(now, self._tape(), _key(args[0]))

    def _stream_synchronize(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        return self._host_waits(now, self._tape(args[0]), args[0].stream_id)

    def _synchronize(self, now: int, args: Any, kwargs: Any) -> Waiting | None:
        waiting = self._host_waits(now, self._tape(), None)
        return None if waiting is None else waiting._replace(flags=records.FOR_ALL)

    def _host_waits(self, now: int, tape: Tape | None, key: Hashable) -> Waiting | None:
        """The training stream then runs dry, unless it is only a logger's thread or the like."""
        if tape is None or not (get_ident() == self._loop.thread or in_backward()):
            return None
        position = tape.lanes.everything() if key is None else tape.lanes.position(key)
        return self._wait(now, tape, tape.training, position)


def _key(event: Any) -> Hashable:
    """An id that is used again belongs to a new event, which is recorded before it is awaited."""
    return "event", id(event)


def _second(args: Any, kwargs: Any) -> Any:
    return args[1] if len(args) > 1 else next(iter(kwargs.values()), None)
