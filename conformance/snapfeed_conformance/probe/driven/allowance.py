"""How late a driven publisher's frames may be, on a machine that may be busy.

There are two answers. A scenario passes only within the allowance that it has *awaited*, for a frame that never comes
is not overdue any sooner. It fails only beyond the *widest*, which is all that the machine could explain. Between the
two, nothing can be told.
"""

import asyncio

from snapfeed_conformance.probe.driven.source import SourcePipe
from snapfeed_conformance.realtime.lateness import Lateness
from snapfeed_conformance.realtime.starvation import Backlog, Starvation
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_spec.constants import MILLISECOND

MAX_AWAITED_MS = 30_000
"""The most that a scenario waits for a busy machine, beyond the allowance of an idle one."""


class Allowance:
    """`least_ms` is the allowance on an idle machine.

    Only a scenario that `is_patient` awaits the publisher's backlog. That is mostly far more than the real delay, and
    for a publisher that polls and is never idle, it grows without end.
    """

    def __init__(self, least_ms: int, is_patient: bool) -> None:
        self._least_ms = least_ms
        self._is_patient = is_patient
        self._delays = Lateness()
        self._backlogs = Lateness()
        self._pipe: SourcePipe | None = None
        self._starvation: Starvation | None = None
        self._backlog: Backlog | None = None

    def watch(self, pipe: SourcePipe, group: int) -> None:
        """Count the delays of a publisher that is ready."""
        self._pipe = pipe
        self._starvation = Starvation(group)
        self._backlog = Backlog(group)

    def look_away(self) -> None:
        """A publisher owes nothing while it starts, so its delays are harmless."""
        self._pipe = None
        self._starvation = None
        self._backlog = None

    async def measure(self) -> None:
        """Run until cancelled."""
        await asyncio.gather(self._delays.measure(self._publishers_delay), self._backlogs.measure(self._backlog_delay))

    def awaited_ms(self, transcript: Transcript, end: int | None = None) -> int:
        """Return the allowance that a scenario waits out, from the start of its transcript until a time, or now."""
        growth = _growth_ms(self._delays, transcript, end)
        if self._is_patient:
            growth = max(growth, _growth_ms(self._backlogs, transcript, end))
        return self._least_ms + min(growth, MAX_AWAITED_MS)

    def widest_ms(self, transcript: Transcript, end: int | None = None) -> int:
        """Return how late the machine could have made a frame, over the same span."""
        growths = [_growth_ms(lateness, transcript, end) for lateness in (self._delays, self._backlogs)]
        return self._least_ms + max(growths)

    def _publishers_delay(self) -> int:
        """Return how long the publisher has left its input unread, or has just waited for a core, in nanoseconds."""
        if not (self._pipe and self._starvation):
            return 0
        return max(self._pipe.delay(), self._starvation.lately())

    def _backlog_delay(self) -> int:
        return self._backlog.delay() if self._backlog else 0


def _growth_ms(lateness: Lateness, transcript: Transcript, end: int | None) -> int:
    start = transcript.entries[0].now if transcript.entries else transcript.now
    worst = lateness.worst(start * MILLISECOND, None if end is None else end * MILLISECOND)
    # Whatever kept us from running kept the publisher too, so each may have been that late.
    return 2 * worst // MILLISECOND
