"""Playing one batch in one life of the publisher, and judging it afterwards, when judging can delay nothing."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from snapfeed.live.tcp import ConnectionFailed
from snapfeed_conformance.probe.driven.actor import Actor
from snapfeed_conformance.probe.driven.allowance import MAX_AWAITED_MS, Allowance
from snapfeed_conformance.probe.driven.lines import line_findings
from snapfeed_conformance.probe.driven.setup import Setup
from snapfeed_conformance.probe.driven.sharing import SMALL, Company, company
from snapfeed_conformance.probe.driven.socket_rules import queue_findings, refusal_findings, websocket_findings
from snapfeed_conformance.probe.driven.stage import Stage, now_ms, until
from snapfeed_conformance.probe.driven.tagging import tagged
from snapfeed_conformance.probe.driven.trials import Trial
from snapfeed_conformance.realtime.repeating import Untold
from snapfeed_conformance.report import Finding
from snapfeed_conformance.suite.publisher.play import verdict
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_conformance.suite.run import Run
from snapfeed_conformance.suite.scenario import Scenario, Step
from snapfeed_spec.constants import MILLISECOND

STAGGER_MS = {Company.PLAIN: 9, Company.NARROW_REPAIR: 170, Company.BROAD_REPAIR: 41, Company.CONGESTION: 60}
"""Between the starts of two scenarios."""
WORK_IN_A_MILLISECOND = 4
"""A large scenario asks for thousands of things at once. A publisher need do no more than this of its `work`."""
SPARE_SECONDS = 120
"""A batch is given up when it has taken so much longer than twice its time, and the longest waits for its allowance."""
START_SECONDS = 2
"""About how long it takes to start a publisher, and to stop it."""
LAST_WORDS_SECONDS = 0.1


class Batch:
    """Trials that are played side by side. After `play`, `runs` judges them.

    A batch that `is_patient` waits longer for a publisher that the machine has starved.
    """

    def __init__(self, trials: Sequence[Trial], setup: Setup, is_patient: bool = False) -> None:
        self.allowance_ms = 0
        """The most that any frame was allowed to be late."""
        self._trials = trials
        self._setup = setup
        self._scenarios = [self._scenario_of(trial, number) for number, trial in enumerate(trials, 1)]
        self._errors: dict[Actor, Untold] = {}
        self._playing: set[Actor] = set()
        self._waiting: list[Step] = []

        books = [name for scenario in self._scenarios for name in scenario.books]
        streams = [name for scenario in self._scenarios for name in scenario.streams]
        excused = frozenset().union(*(scenario.excused for scenario in self._scenarios))
        whole = replace(Scenario.for_publisher(books, streams, []), excused=excused)
        heaviest = max(trial.work for trial in trials)
        extra_ms = heaviest // WORK_IN_A_MILLISECOND if heaviest > SMALL.work else 0
        least_ms = setup.least_allowance_ms + extra_ms
        self._most_seconds = max(_most_seconds(trial, least_ms) for trial in trials)
        self._allowance = Allowance(least_ms, is_patient)
        self._stage = Stage(setup, Transcript(whole, now_ms()), whole.kinds, self._allowance)
        self._actors = [Actor(each, self._stage, n, self._meet) for n, each in enumerate(self._scenarios)]

    def _scenario_of(self, trial: Trial, number: int) -> Scenario:
        if len(self._trials) > 1 and trial.short_names is not None:
            return tagged(trial.scenario, number, trial.short_names)
        return trial.scenario

    async def play(self) -> None:
        """Raise `Untold` or `ConnectionFailed` if the publisher cannot even be started."""
        measuring = asyncio.create_task(self._allowance.measure())
        self._playing = set(self._actors)
        try:
            await self._stage.open()
            await asyncio.gather(*map(self._act, self._actors, self._delays_ms()))
        except Untold as error:
            # A program's last words can come after the news of its exit.
            await asyncio.sleep(LAST_WORDS_SECONDS)
            error.stderr = self._stage.stderr
            raise
        finally:
            measuring.cancel()
            await self._stage.close()

    def _delays_ms(self) -> list[int]:
        """Return when each scenario starts. Those that restart or end the publisher must come to that together."""
        if stagger := STAGGER_MS.get(company(self._trials[0])):
            return [number * stagger for number in range(len(self._trials))]
        longest = max(trial.lead_in_ms or 0 for trial in self._trials)
        return [longest - (trial.lead_in_ms or longest) for trial in self._trials]

    async def _act(self, actor: Actor, delay_ms: int) -> None:
        try:
            async with asyncio.timeout(delay_ms / 1_000 + self._most_seconds):
                await actor.play(delay_ms)
        except TimeoutError:
            slow = f"the publisher was so slow that the scenario had not ended after {self._most_seconds:.0f} s"
            self._errors[actor] = Untold(slow, self._stage.stderr, hung=True)
        except Untold as error:
            self._errors[actor] = error
        except ConnectionFailed as error:
            self._errors[actor] = Untold(f"after a restart, we {error}", self._stage.stderr)
        finally:
            actor.stop_recording()
            for link in actor.links:
                link.abort()
            self._playing.discard(actor)

    async def _meet(self, step: Step) -> None:
        """Wait until every scenario that is still playing has come to a restart or an end. The first then does it."""
        meeting = self._waiting
        meeting.append(step)
        if len(meeting) > 1:
            await until(lambda: meeting is not self._waiting)
            return
        try:
            await until(lambda: len(meeting) >= len(self._playing))
            await (self._restart(step) if step.op == "restart" else self._end(step))
        finally:
            self._waiting = []

    async def _restart(self, step: Step) -> None:
        await self._stage.room_for_input(most_unread=0)
        for actor in self._playing:
            actor.stop_recording()
        await self._stage.kill()
        for actor in self._playing:
            actor.restarted(step)
        await self._stage.restart(step)

    async def _end(self, step: Step) -> None:
        for actor in self._playing:
            actor.ended(step)
        self._stage.end(step)

    def runs(self) -> list[Run]:
        """Return a run for each trial."""
        self._allow(self._allowance.awaited_ms)
        self.allowance_ms = max(each.allowance_ms or 0 for each in self._transcripts)
        runs = self._judge()
        if any(run.findings for run in runs) and self._allow(self._allowance.widest_ms):
            runs = list(map(_beyond_doubt, runs, self._judge()))
        for run, trial, actor in zip(runs, self._trials, self._actors, strict=True):
            run.error = None if run.failed else self._errors.get(actor, run.error)
            if run.symptom:
                run.stderr = self._stage.stderr
            elif not run.undecided:
                run.exercised = {*run.exercised, *trial.shows}
        return runs

    @property
    def _transcripts(self) -> list[Transcript]:
        own = [actor.transcript for actor in self._actors]
        return [*own, self._stage.transcript] if self._stage.channels else own

    def _allow(self, allowance_ms: Callable[[Transcript, int], int]) -> bool:
        """Give each transcript the allowance with which it is to be judged. Return whether any has changed."""
        before = [transcript.allowance_ms for transcript in self._transcripts]
        for transcript in self._transcripts:
            transcript.allowance_ms = allowance_ms(transcript, transcript.now)
        return before != [transcript.allowance_ms for transcript in self._transcripts]

    def _judge(self) -> list[Run]:
        runs = [self._judge_connections(actor) for actor in self._actors]
        if self._stage.channels:
            self._judge_datagrams(runs)
        return runs

    def _judge_connections(self, actor: Actor) -> Run:
        run = verdict(actor.transcript, self._setup.declaration)
        run.undecided = actor.turned_away
        exercised = set(run.exercised)
        run.findings += websocket_findings(actor, exercised)
        run.findings += queue_findings(actor.transcript, exercised)
        run.findings += refusal_findings(actor.transcript, self._setup.capacities, exercised)
        run.exercised = exercised
        return run

    def _judge_datagrams(self, runs: list[Run]) -> None:
        """The channels are judged once, and each finding goes to the scenario that it is about."""
        shared = verdict(self._stage.transcript, self._setup.declaration)
        exercised = set(shared.exercised)
        shared.findings += line_findings(self._stage.transcript, exercised)
        run_of = dict(zip(self._actors, runs, strict=True))
        owners = {name: actor for actor in self._actors for name in actor.transcript.scenario.kinds}
        for actor in self._actors:
            if actor.uses_datagrams:
                run_of[actor].exercised = run_of[actor].exercised | exercised
        for finding in shared.findings:
            actor = owners.get(finding.name or "") or self._last_to_act(finding)
            run = run_of[actor]
            if not run.findings or (finding.fails and not run.failed):
                run.transcript = replace(self._stage.transcript, scenario=actor.transcript.scenario)
                run.findings.insert(0, finding)
            else:
                run.findings.append(finding)

    def _last_to_act(self, finding: Finding) -> Actor:
        time = (finding.time or 0) // MILLISECOND
        candidates = [actor for actor in self._actors if actor.uses_datagrams] or self._actors
        return max(candidates, key=lambda actor: actor.last_act_by(time))


def planned_seconds(trials: Sequence[Trial]) -> float:
    """Return how long a batch takes on an idle machine."""
    stagger_ms = STAGGER_MS.get(company(trials[0]), 0)
    return START_SECONDS + len(trials) * stagger_ms / 1_000 + max(trial.seconds for trial in trials)


def _most_seconds(trial: Trial, least_allowance_ms: int) -> float:
    settles = sum(step.op == "settle" for step in trial.scenario.steps)
    awaited_ms = settles * (2 * least_allowance_ms + MAX_AWAITED_MS)
    return 2 * trial.seconds + awaited_ms / 1_000 + SPARE_SECONDS


def _beyond_doubt(awaited: Run, widest: Run) -> Run:
    """Choose between the runs of one trial under its two allowances."""
    if not awaited.findings:
        return awaited
    standing = {finding.requirement for finding in widest.findings}
    excused = [finding.requirement for finding in awaited.findings if finding.requirement not in standing]
    if widest.failed or not excused:
        return widest
    return Run(error=Untold(f"it seemed to break {excused[0]}, but the machine was busy enough to explain that"))
