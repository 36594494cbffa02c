"""How long the program has waited for a core. Only Linux says.

A busy machine can starve the program while the kit itself runs on time.
"""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from snapfeed.live.clock import now
from snapfeed_spec.constants import MILLISECOND, SECOND

WINDOW = SECOND
SAMPLE_GAP = 100 * MILLISECOND
_PROCESSES = Path("/proc")


class Starvation:
    """Watches the threads that a process group has when this is made."""

    def __init__(self, group: int) -> None:
        self._threads = _threads(group)
        self._at_first = _waits(self._threads)
        self._samples = deque([(now(), self._at_first)])

    def so_far(self) -> int:
        """Return the longest that one thread has waited since this was made, in nanoseconds."""
        return _longest_wait(self._at_first, _waits(self._threads))

    def lately(self) -> int:
        """Return the longest that one thread has waited in about the last second, in nanoseconds."""
        if now() - self._samples[-1][0] >= SAMPLE_GAP:
            self._samples.append((now(), _waits(self._threads)))
        while len(self._samples) > 2 and now() - self._samples[1][0] >= WINDOW:
            self._samples.popleft()
        _, before = self._samples[0]
        _, after = self._samples[-1]
        return _longest_wait(before, after)


class Arrears:
    """How far a process group's waits for a core may have put it behind with its work.

    A program that is not idle may have a queue, as of connections to accept. Each wait delays the end of that queue.
    """

    def __init__(self, group: int) -> None:
        self._threads = _threads(group)
        self._when_last_idle = _waits(self._threads)
        self._sampled_at = now()
        self._delay = 0

    def delay(self) -> int:
        """Return the longest that one thread has waited since all were last seen idle, in nanoseconds."""
        if now() - self._sampled_at >= SAMPLE_GAP:
            self._sampled_at = now()
            is_idle = not any(map(_is_working, self._threads))
            waits = _waits(self._threads)
            self._delay = _longest_wait(self._when_last_idle, waits)
            if is_idle:
                self._when_last_idle = waits
        return self._delay


def is_busy(group: int) -> bool:
    """Whether any thread of a process group is running, or is waiting for a core or a disk."""
    return any(map(_is_working, _threads(group)))


def _is_working(thread: Path) -> bool:
    with suppress(OSError, IndexError):  # the thread has ended
        after_name = (thread / "stat").read_bytes().rpartition(b")")[2]
        return after_name.split()[0] in (b"R", b"D")
    return False


def _waits(threads: list[Path]) -> dict[Path, int]:
    waits = {}
    for thread in threads:
        with suppress(OSError):  # the thread has ended
            _running, waiting, _turns = (thread / "schedstat").read_bytes().split()
            waits[thread] = int(waiting)
    return waits


def _longest_wait(before: dict[Path, int], after: dict[Path, int]) -> int:
    return max((waited - before[thread] for thread, waited in after.items() if thread in before), default=0)


def _threads(group: int) -> list[Path]:
    threads: list[Path] = []
    for process in _PROCESSES.glob("[0-9]*"):
        with suppress(OSError):  # the process has ended
            if os.getpgid(int(process.name)) == group:
                threads += process.glob("task/*")
    return threads
