"""How much of a publisher's wait for a core is added to the time that its frames may be late."""

import asyncio

import pytest

from snapfeed.live.urls import parse_url
from snapfeed_conformance.probe.driven.setup import Setup
from snapfeed_conformance.probe.driven.stage import Stage, now_ms, until
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_conformance.suite.scenario import Scenario
from snapfeed_spec.constants import MILLISECOND
from tests.live.helpers import free_udp_port

LAST_SECOND_MS = 900
IN_ALL_MS = 3_600_000
"""Far more than any real delay of this test."""


class _LongStarved:
    def __init__(self, group):
        pass

    def lately(self):
        return LAST_SECOND_MS * MILLISECOND

    def so_far(self):
        return IN_ALL_MS * MILLISECOND


async def allowance_of_a_starved_publisher(extra_ms):
    setup = Setup((parse_url(f"udp://127.0.0.1:{free_udp_port()}"),), "cat >/dev/null")
    transcript = Transcript(Scenario.for_publisher([], [], []), now_ms())
    stage = Stage(setup, transcript, {}, extra_ms)
    await stage.open()
    measuring = asyncio.create_task(stage.measure_lateness())
    try:
        unstarved = setup.least_allowance_ms + extra_ms
        assert await until(lambda: stage._lateness._samples, seconds=60)
        return stage.allowance_ms(transcript) - unstarved
    finally:
        measuring.cancel()
        await stage.close()


@pytest.fixture(autouse=True)
def starved(monkeypatch):
    monkeypatch.setattr("snapfeed_conformance.probe.driven.stage.Starvation", _LongStarved)


def test_a_publisher_with_much_to_do_is_allowed_all_of_its_wait():
    assert asyncio.run(allowance_of_a_starved_publisher(extra_ms=2_000)) >= IN_ALL_MS


def test_a_publisher_with_little_to_do_is_allowed_only_its_latest_wait():
    assert LAST_SECOND_MS <= asyncio.run(allowance_of_a_starved_publisher(extra_ms=0)) < IN_ALL_MS
