"""How late a driven publisher's frames may be, on a machine that may be busy.

There are two answers. A scenario passes only within the allowance that it has *awaited*, for a frame that never comes
is not overdue any sooner. It fails only beyond the *widest*, which is all that the machine could explain. Between the
two, nothing can be told.
"""

import asyncio

from snapfeed_conformance.probe.driven.source import SourcePipe
from snapfeed_conformance.realtime.lateness import Lateness
from snapfeed_conformance.realtime.starvation import Arrears, Starvation
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_spec.constants import MILLISECOND

MAX_AWAITED_MS = 30_000
"""The most that a scenario waits for a busy machine, beyond the allowance of an idle one."""


class Allowance:
    """`least_ms` is the allowance on an idle machine.

    Only a scenario that `is_patient` awaits the publisher's arrears. They are mostly far more than the real delay, and
    for a publisher that polls and is never idle, they grow without end.
    """

    def __init__(self, least_ms: int, is_patient: bool) -> None:
        self._least_ms = least_ms
        self._is_patient = is_patient
        self._delay_samples = Lateness()
        self._arrears_samples = Lateness()
        self._pipe: SourcePipe | None = None
        self._starvation: Starvation | None = None
        self._arrears: Arrears | None = None

    def watch(self, pipe: SourcePipe, group: int) -> None:
        """Count the delays of a publisher that is ready."""
        self._pipe = pipe
        self._starvation = Starvation(group)
        self._arrears = Arrears(group)

    def look_away(self) -> None:
        """A publisher owes nothing while it starts, so its delays are harmless."""
        self._pipe = None
        self._starvation = None
        self._arrears = None

    async def measure(self) -> None:
        """Run until cancelled."""
        delays = self._delay_samples.measure(self._publishers_delay)
        arrears = self._arrears_samples.measure(self._publishers_arrears)
        await asyncio.gather(delays, arrears)

    def awaited_ms(self, transcript: Transcript, end: int | None = None) -> int:
        """Return the allowance that a scenario waits out, from the start of its transcript until a time, or now."""
        growth = _growth_ms(self._delay_samples, transcript, end)
        if self._is_patient:
            growth = max(growth, _growth_ms(self._arrears_samples, transcript, end))
        return self._least_ms + min(growth, MAX_AWAITED_MS)

    def widest_ms(self, transcript: Transcript, end: int | None = None) -> int:
        """Return how late the machine could have made a frame, over the same span."""
        by_delays = _growth_ms(self._delay_samples, transcript, end)
        by_arrears = _growth_ms(self._arrears_samples, transcript, end)
        return self._least_ms + max(by_delays, by_arrears)

    def _publishers_delay(self) -> int:
        """Return how long the publisher has left its input unread, or has just waited for a core, in nanoseconds."""
        if not (self._pipe and self._starvation):
            return 0
        return max(self._pipe.delay(), self._starvation.lately())

    def _publishers_arrears(self) -> int:
        return self._arrears.delay() if self._arrears else 0


def _growth_ms(lateness: Lateness, transcript: Transcript, end: int | None) -> int:
    start = transcript.entries[0].now if transcript.entries else transcript.now
    worst = lateness.worst(start * MILLISECOND, None if end is None else end * MILLISECOND)
    # Whatever kept us from running kept the publisher too, so each may have been that late.
    return 2 * worst // MILLISECOND
