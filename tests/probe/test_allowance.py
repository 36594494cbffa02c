"""A busy machine can leave a driven scenario without a verdict, but cannot make it pass or fail wrongly."""

import asyncio

import pytest

from snapfeed.live.urls import parse_url
from snapfeed_conformance.probe.driven import allowance
from snapfeed_conformance.probe.driven.batch import Batch
from snapfeed_conformance.probe.driven.certify import Certification, driven_cases
from snapfeed_conformance.probe.driven.setup import Setup
from snapfeed_conformance.realtime.starvation import Arrears, Starvation
from snapfeed_conformance.suite.case import Options
from snapfeed_spec.constants import SECOND
from tests.probe.test_driven import SERVE, faulty, free_tcp_port

AN_HOUR = 3_600 * SECOND
AWAITED_MS = 3_000
BURST = "publisher/reliable/last-change-of-a-burst/after-1-ms"
"""A throttle without a timer never sends this burst's last change."""


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(allowance, "MAX_AWAITED_MS", AWAITED_MS)


@pytest.fixture
def long_arrears(monkeypatch):
    monkeypatch.setattr(Arrears, "delay", lambda _: AN_HOUR)


@pytest.fixture
def long_wait_for_a_core(monkeypatch):
    monkeypatch.setattr(Starvation, "lately", lambda _: AN_HOUR)


def planned(program, case_id):
    url = f"tcp://127.0.0.1:{free_tcp_port()}"
    certification = Certification(Setup((parse_url(url),), f"{program} - --listen {url}", patience=60), Options())
    certification.plan([case for case in driven_cases() if case.id == case_id])
    return certification


def play_once(program, case_id, is_patient=False):
    certification = planned(program, case_id)
    (trials,) = certification.batches
    batch = Batch(trials, certification.setup, is_patient)
    asyncio.run(batch.play())
    (run,) = batch.runs()
    return run, batch.allowance_ms - certification.setup.least_allowance_ms


def test_a_missing_frame_that_arrears_could_explain_gives_no_verdict(long_arrears):
    run, _ = play_once(faulty("throttle-without-a-timer"), BURST)
    assert run.status == "error"
    assert "SF-SUB-9, but the machine was busy" in str(run.error)


def test_no_scenario_passes_by_an_allowance_that_it_did_not_wait_out(long_wait_for_a_core):
    run, growth_ms = play_once(faulty("throttle-without-a-timer"), BURST)
    assert run.status == "error"
    assert growth_ms == AWAITED_MS


def test_no_arrears_excuse_a_wrong_book(long_arrears):
    run, _ = play_once(faulty("sizes-of-32-bits"), "publisher/reliable/sizes/past-32-bits")
    assert run.status == "failed"


def test_a_patient_batch_awaits_the_arrears_and_passes_a_correct_publisher(long_arrears):
    run, growth_ms = play_once(SERVE, BURST, is_patient=True)
    assert run.status == "passed"
    assert growth_ms == AWAITED_MS


def test_only_a_repeat_is_patient(long_arrears, monkeypatch):
    patience = []

    def noted_batch(trials, setup, is_patient):
        patience.append(is_patient)
        return Batch(trials, setup, is_patient)

    monkeypatch.setattr("snapfeed_conformance.probe.driven.certify.Batch", noted_batch)
    certification = planned(faulty("throttle-without-a-timer"), BURST)
    certification.play()
    assert patience == [False, True]
    assert certification.tally.runs[BURST].status == "error"
