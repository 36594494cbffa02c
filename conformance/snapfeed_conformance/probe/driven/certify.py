"""A whole run of the driven probe: choosing the trials, playing their batches, and gathering each case's result."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from snapfeed.live.tcp import ConnectionFailed
from snapfeed_conformance.probe.driven.batch import Batch, planned_seconds
from snapfeed_conformance.probe.driven.congestion import LONG_STALL
from snapfeed_conformance.probe.driven.setup import Setup
from snapfeed_conformance.probe.driven.sharing import sort_into_batches
from snapfeed_conformance.probe.driven.trials import Trial, Unfit, fit
from snapfeed_conformance.realtime.lateness import without_collection
from snapfeed_conformance.realtime.repeating import Repeater, Untold
from snapfeed_conformance.realtime.tally import Tally
from snapfeed_conformance.suite.case import Case, Options
from snapfeed_conformance.suite.catalog import all_cases
from snapfeed_conformance.suite.run import Run

DRAFTS_OF_A_CASE = 12
"""Of a search or a large case, at the default effort. Real time has no room for all that an adapter gets."""
REPEAT_SECONDS = 150
"""All that a run spends on playing cases again, apart from what a busy machine adds."""
MAX_MISHAPS = 3
"""A publisher that crashes or hangs in so many batches is not tried further."""

_FORM_AND_TRUTH = ("SF-FRAME-", "SF-BOOK-", "SF-DELTA-")
_NEEDS_A_REACTION = ("SF-FRAME-12", "SF-FRAME-13", "SF-FRAME-14")
_NUMBERING = {f"SF-STREAM-{number}" for number in (6, 7, 8, 9, 11, 14, 15)}
_PACKING = {"SF-STREAM-12", "SF-REPAIR-1", "SF-REPAIR-3", "SF-TRANSPORT-2", "SF-TRANSPORT-4"}


def proves_itself(requirement: str) -> bool:
    """Whether a breach is in the bytes themselves, so that no crowd or delay could explain it."""
    return requirement.startswith(_FORM_AND_TRUTH) and requirement not in _NEEDS_A_REACTION


def is_about_order(requirement: str) -> bool:
    """Whether a breach is in which frames follow or accompany which, and not in when they come."""
    return requirement in _NUMBERING or requirement in _PACKING


def driven_cases() -> list[Case]:
    """Return the cases of this route."""
    return [*all_cases(["publisher"]), LONG_STALL]


class Certification:
    """`tally` has the result of each case that is settled."""

    def __init__(self, setup: Setup, options: Options, exit_first: bool = False) -> None:
        self.setup = setup
        self.options = options
        self.tally = Tally(exit_first)
        self.batches: list[list[Trial]] = []
        self.unfit: dict[str, str] = {}
        """For each case that real sockets cannot play, the reason."""
        self.allowance_ms = 0
        """The most that any frame was allowed to be late. It is 0 until the publisher has once been started."""
        self.repeater = Repeater(self._play_together, proves_itself, REPEAT_SECONDS, is_about_order, planned_seconds)
        self._played: set[Trial] = set()

    def plan(self, cases: Sequence[Case]) -> None:
        """Sort the cases' scenarios into batches. A case that has none is settled at once."""
        trials: list[Trial] = []
        for case in cases:
            if lacking := case.lacks(self.setup.declaration):
                self.tally.leave_out(case, f"it needs {', '.join(sorted(lacking))}")
            elif case.drafts is None:
                self.unfit[case.id] = "it needs an adapter"
                self.tally.leave_out(case, self.unfit[case.id])
            elif fitting := list(self._trials_of(case)):
                self.unfit.pop(case.id, None)
                self.tally.expect(case, len(fitting))
                trials += fitting
            else:
                self.tally.leave_out(case, self.unfit.get(case.id, "it is beyond the declared capacities"))
        self.batches = sort_into_batches(trials, self.setup)

    def _trials_of(self, case: Case) -> Iterator[Trial]:
        assert case.drafts
        for draft in islice(case.drafts(self.setup.declaration, self.options), self.options.scaled(DRAFTS_OF_A_CASE)):
            try:
                yield fit(case, draft, self.setup, self.options.effort)
            except Unfit as error:
                self.unfit[case.id] = str(error)

    def play(self, on_batch: Callable[[], object] = lambda: None) -> None:
        """Play every batch. Raise `Untold` or `ConnectionFailed` if the publisher cannot be started."""
        mishaps = 0
        for batch in self.batches:
            if not self._settle(batch):
                mishaps += 1
            on_batch()
            if mishaps >= MAX_MISHAPS or self.tally.should_stop:
                break

    def _settle(self, batch: list[Trial]) -> bool:
        """Play a batch and whatever it leaves in doubt. Return whether every trial could be run."""
        unsettled = set(batch)
        all_ran = True
        try:
            for trial, run in self.repeater.settle(batch):
                unsettled.discard(trial)
                all_ran = all_ran and not run.error
                self.tally.add(trial.case, run)
                if self.tally.should_stop:
                    break
        except (Untold, ConnectionFailed) as error:
            if not self.allowance_ms:  # there is nothing to report
                raise
            for trial in unsettled:
                self.tally.add(trial.case, Run(error=Untold(str(error), getattr(error, "stderr", ""))))
            return False
        return all_ran

    def _play_together(self, trials: Sequence[Trial]) -> list[Run]:
        started = time.monotonic()
        batch = Batch(trials, self.setup, is_patient=self._played.issuperset(trials))
        self._played.update(trials)
        with without_collection():
            asyncio.run(batch.play())
            runs = batch.runs()
        self.allowance_ms = max(self.allowance_ms, batch.allowance_ms, 1)
        return [replace(run, seconds=(time.monotonic() - started) / len(runs)) for run in runs]
