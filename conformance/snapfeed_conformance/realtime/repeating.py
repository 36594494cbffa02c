"""Playing scenarios side by side, and repeating a doubtful failure alone before it counts.

Some findings prove themselves: no load explains a wrong price. Others, such as a late frame, may be the fault of the
crowd or of a busy machine. Such a finding counts once its requirement has been broken by one scenario played alone.

A fault in the order of frames is between the two. It may need the traffic of a crowd, and so never show alone. But the
machine can feign one only by a mishap that nobody counted, so it counts when the same crowd shows it twice.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, Protocol, TypeVar

from snapfeed_conformance.adapters.protocol import AdapterError
from snapfeed_conformance.suite.run import Run

SMALLER_CROWD = 4
"""When the crowd turns out to be at fault, the next is this many times smaller."""
_ONLY_IN_A_CROWD = "It was seen twice while other cases were played, and not in this case alone."


class Timed(Protocol):
    """Anything that takes a known time to play."""

    @property
    def seconds(self) -> float: ...


Trial = TypeVar("Trial", bound=Timed)


@dataclass
class Repeater(Generic[Trial]):
    """`play` plays trials side by side, and gives a run for each. Repeats may take `seconds_left` in all.

    A run is `undecided` if the crowd kept it from being a test, as when its connection was refused for lack of room.
    """

    play: Callable[[Sequence[Trial]], list[Run]]
    proves_itself: Callable[[str], bool]
    seconds_left: float
    is_about_order: Callable[[str], bool] = lambda _: False
    most_charged: Callable[[Sequence[Trial]], float] = lambda _: math.inf
    """The most that one repeat takes from `seconds_left`, so that a busy machine does not use it all up."""
    cleared: int = 0
    """How many trials went wrong in a crowd, and not when they were repeated."""
    _shown_alone: set[str] = field(default_factory=set)
    _shown_in_a_crowd: set[str] = field(default_factory=set)

    def settle(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Run]]:
        """Yield each trial with the run that counts. Nothing is repeated until all that is sure has been taken."""
        doubtful = sorted(zip(trials, self.play(trials), strict=True), key=lambda pair: pair[0].seconds)
        crowd = len(trials)
        is_crowd_replayed = False
        while True:
            sure, doubtful = self._sure_and_doubtful(doubtful)
            yield from sure
            if not doubtful or self.seconds_left <= 0:
                break
            shortest, _ = doubtful[0]
            run = self._play_alone(shortest)
            suspected = self._faults_of_order(doubtful)
            if suspected and not run.symptom and not is_crowd_replayed:
                is_crowd_replayed = True
                if self._any_recurs(suspected, trials):
                    continue
            del doubtful[0]
            self.cleared += not run.symptom
            yield shortest, run
            if not run.symptom and len(doubtful) > 1 and crowd > SMALLER_CROWD:
                crowd //= SMALLER_CROWD
                doubtful = self._in_smaller_crowds(doubtful, crowd)
        for trial, run in doubtful:
            yield trial, _unsettled(run)

    def _sure_and_doubtful(
        self, played: list[tuple[Trial, Run]]
    ) -> tuple[list[tuple[Trial, Run]], list[tuple[Trial, Run]]]:
        sure = []
        doubtful = []
        for trial, run in played:
            if self._is_sure(run):
                sure.append((trial, run))
            else:
                doubtful.append((trial, run))
        return sure, doubtful

    def _is_sure(self, run: Run) -> bool:
        if run.error:
            return run.error.kind in self._shown_alone
        if not run.findings:
            return not run.undecided
        counting = [each for each in run.findings if self._counts(each.requirement)]
        # A failure that is in doubt must be settled, unless the run has failed anyway.
        if len(counting) < len(run.findings) and not any(each.fails for each in counting):
            return False
        run.findings = counting
        if all(each.requirement in self._shown_in_a_crowd - self._shown_alone for each in counting):
            run.needs_a_crowd = True
            run.reason = _ONLY_IN_A_CROWD
        return True

    def _counts(self, requirement: str) -> bool:
        is_shown = requirement in self._shown_alone or requirement in self._shown_in_a_crowd
        return is_shown or self.proves_itself(requirement)

    def _faults_of_order(self, doubtful: list[tuple[Trial, Run]]) -> set[str]:
        cited = {finding.requirement for _, run in doubtful for finding in run.findings}
        return {each for each in cited if self.is_about_order(each) and not self._counts(each)}

    def _any_recurs(self, suspected: set[str], trials: Sequence[Trial]) -> bool:
        """Play a whole crowd again. Return whether it broke a suspected requirement."""
        runs = self._repeat(trials)
        recurring = suspected & {finding.requirement for run in runs for finding in run.findings}
        self._shown_in_a_crowd |= recurring
        return bool(recurring)

    def _play_alone(self, trial: Trial) -> Run:
        (run,) = self._repeat([trial])
        self._shown_alone.update(finding.requirement for finding in run.findings)
        if run.error:
            self._shown_alone.add(run.error.kind)
        return run

    def _in_smaller_crowds(self, doubtful: list[tuple[Trial, Run]], crowd: int) -> list[tuple[Trial, Run]]:
        again: list[tuple[Trial, Run]] = []
        waiting = iter(doubtful)
        while self.seconds_left > 0 and (trials := [trial for trial, _ in islice(waiting, crowd)]):
            runs = self._repeat(trials)
            self.cleared += sum(not run.symptom for run in runs)
            again += zip(trials, runs, strict=True)
        return [*again, *waiting]

    def _repeat(self, trials: Sequence[Trial]) -> list[Run]:
        started = time.monotonic()
        runs = self.play(trials)
        self.seconds_left -= min(time.monotonic() - started, self.most_charged(trials))
        return runs


def _unsettled(run: Run) -> Run:
    """What cannot be told is "could not run", and never a failure."""
    seen = f"seemed to break {run.findings[0].requirement}" if run.findings else "did not run as written"
    return Run(error=Untold(f"beside other cases it {seen}, and no time was left to repeat it alone"))


class Untold(AdapterError):
    """A run over real sockets that gives no verdict. The text is a whole clause."""

    def __init__(self, detail: str, stderr: str = "", hung: bool = False) -> None:
        super().__init__("hung" if hung else "crashed", detail, stderr=stderr)

    def __str__(self) -> str:
        return self.detail
