"""A doubtful failure counts only once it has been seen alone, or is about order and comes twice."""

from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

from snapfeed_conformance.realtime.repeating import Repeater
from snapfeed_conformance.report import Finding
from snapfeed_conformance.suite.run import Run


@dataclass(frozen=True)
class Trial:
    fails_among: int
    """It fails when at least so many are played together."""
    seconds: float = 1


def play(trials):
    return [Run([Finding("SF-RECV-13", "late")] if len(trials) >= trial.fails_among else []) for trial in trials]


def statuses(trials, seconds):
    return sorted(run.status for _, run in Repeater(play, lambda _: False, seconds).settle(trials))


def test_a_failure_that_only_a_crowd_causes_is_cleared():
    assert statuses([Trial(fails_among=10)] * 20, seconds=60) == ["passed"] * 20


def test_a_failure_that_is_seen_alone_counts():
    assert statuses([Trial(fails_among=1), Trial(fails_among=99)], seconds=60) == ["failed", "passed"]


def test_with_no_time_to_repeat_it_a_failure_is_no_verdict():
    assert statuses([Trial(fails_among=1), Trial(fails_among=99)], seconds=0) == ["error", "passed"]


def test_a_fault_of_order_counts_when_the_same_crowd_shows_it_twice():
    repeater = Repeater(play, lambda _: False, 60, is_about_order=lambda _: True)
    runs = [run for _, run in repeater.settle([Trial(fails_among=3), Trial(fails_among=99), Trial(fails_among=99)])]
    assert sorted((run.status, run.needs_a_crowd) for run in runs) == [
        ("failed", True),
        ("passed", False),
        ("passed", False),
    ]
    assert repeater.cleared == 0


def test_a_fault_of_order_that_is_seen_only_once_is_cleared():
    plays = []

    def play_with_one_mishap(trials):
        plays.append(len(trials))
        return play(trials) if len(plays) == 1 else [Run() for _ in trials]

    repeater = Repeater(play_with_one_mishap, lambda _: False, 60, is_about_order=lambda _: True)
    assert [run.status for _, run in repeater.settle([Trial(fails_among=2)] * 2)] == ["passed", "passed"]
    assert plays == [2, 1, 2, 1]


def test_the_time_that_a_busy_machine_adds_to_a_repeat_is_not_charged(monkeypatch):
    hours = count(step=3_600)
    monkeypatch.setattr("snapfeed_conformance.realtime.repeating.time", SimpleNamespace(monotonic=hours.__next__))
    repeater = Repeater(play, lambda _: False, 60, most_charged=lambda _: 5)
    assert [run.status for _, run in repeater.settle([Trial(fails_among=2)] * 2)] == ["passed", "passed"]
    assert repeater.seconds_left == 50
