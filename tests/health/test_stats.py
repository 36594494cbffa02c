"""Each figure of `snapfeed stats`, on a capture that was made to have a known one."""

import re
import select
import signal
import subprocess
import sys
import time
from dataclasses import replace
from io import BytesIO
from random import Random

import pytest

from snapfeed.book import Book, Shape
from snapfeed.captures import CaptureWriter
from snapfeed.codec import decode_message, encode, encode_extra
from snapfeed.frames import Repair
from snapfeed.publishing import Publisher
from snapfeed.sources.market import START
from snapfeed.sources.times import parse_time
from snapfeed_conformance.health.distribution import Distribution
from snapfeed_conformance.health.rates import WINDOWS, Peak, PeakMeter
from snapfeed_conformance.health.series import MAX_BINS, Series
from snapfeed_spec.constants import Status, Tag
from tests.captures.simulation import HANDLER, LINES, MILLISECOND, SECOND, SOURCES, Conditions, instant, simulate
from tests.commands import reported, run

A, B = map(str, LINES)
PCAP_HEADER_SIZE = 24
SHORT = Conditions(seconds=30)


def stats(tmp_path, *options, **conditions):
    status, result = reported("stats", simulate(replace(SHORT, **conditions)).write(tmp_path / "feed.pcap"), *options)
    assert status == 0
    return result


def lines_of(result):
    return {line["address"]: line for line in result["lines"]}


def book(bid, ask, now, status=Status.OPEN):
    extras = ((int(Tag.STATUS), encode_extra(Tag.STATUS, status)),) if status else ()
    return Book(([(bid, 1, 0)], [(ask, 1, 0)], [], []), Shape(), now, extras=extras)


def publish(file, books, start=START):
    """Write a capture of each name, time in milliseconds, bid, ask and status."""
    writer = CaptureWriter(file)
    publisher = Publisher(start, epoch=start // SECOND - 100)
    channel = publisher.datagram_channel(start, depth=4)
    for name in dict.fromkeys(name for name, *_ in books):
        publisher.add_book(name, start)
    for name, milliseconds, bid, ask, *status in books:
        now = start + milliseconds * MILLISECOND
        publisher.advance(now)
        publisher.publish(name, book(bid, ask, now, *status), now)
        for data in channel.take():
            writer.datagram(now, data)


def published(tmp_path, books):
    with (tmp_path / "books.pcap").open("wb") as file:
        publish(file, books)
    return tmp_path / "books.pcap"


@pytest.mark.parametrize("conditions", [{}, {"capture_from": 3.3}, {"capture_from": 3.3, "lag_ms": 400}])
def test_a_clean_feed_has_no_problem_wherever_the_capture_starts(tmp_path, conditions):
    result = stats(tmp_path, "--hold", 600, **conditions)
    assert result["problems"] == result["outages"] == result["lost_messages"] == []
    assert {cause["cause"] for cause in result["causes"]} == ({"joined"} if conditions else set())


def test_the_faster_line_wins_by_the_lag_and_latency_is_the_paths(tmp_path):
    result = stats(tmp_path, lag_ms=30)
    lines = lines_of(result)
    assert (lines[A]["wins"], lines[B]["wins"]) == (lines[B]["carried"], 0)
    assert lines[A]["lead_ms"]["min"] == lines[A]["lead_ms"]["max"] == 30
    assert result["latency_ms"]["min"] == result["latency_ms"]["p99"] == 0.04


@pytest.mark.parametrize(("start", "end", "ending"), [(10, 15, "resumed"), (10, 99, "never"), (0, 12, "resumed")])
def test_an_outage_of_one_line(tmp_path, start, end, ending):
    result = stats(tmp_path, outages=((start, end, (0,)),))
    (outage,) = result["outages"]
    assert (outage["line"], outage["ending"]) == (A, ending)
    assert int(outage["start"]) == pytest.approx(instant(start), abs=SECOND)
    assert int(outage["end"]) == pytest.approx(instant(min(end, 30)), abs=SECOND)
    assert A in result["problems"][0]["text"]
    assert not any(each["stale_ms"] for each in result["books"])


@pytest.mark.parametrize(("restarts_at", "ending"), [(None, "never"), (20, "restarted")])
def test_a_dead_publisher_comes_first(tmp_path, restarts_at, ending):
    result = stats(tmp_path, dies_at=10, restarts_at=restarts_at, losses=(0.05, 0))
    (outage,) = result["outages"]
    downtime = (restarts_at or 30) - 10
    assert (outage["line"], outage["ending"]) == (None, ending)
    assert outage["ms"] == pytest.approx(1_000 * downtime, abs=1_000)
    assert result["problems"][0]["text"].startswith("Nothing came")
    assert len(result["channels"][0]["restarts"]) == bool(restarts_at)
    for each in result["books"]:
        assert each["stale_ms"] == pytest.approx(1_000 * downtime, abs=2_500)


@pytest.mark.parametrize(("step", "phrase"), [(37, "may have stepped forward"), (-3_600, "clock goes back")])
def test_a_clock_that_steps_is_named(tmp_path, step, phrase):
    outcome = simulate(SHORT)
    packets = [(time + step * SECOND * (time > instant(15)), *rest) for time, *rest in outcome.packets]
    text = run("stats", replace(outcome, packets=packets).write(tmp_path / "feed.pcap")).stdout
    assert phrase in " ".join(text.split())
    assert float(re.search(r": (\S+) s from", text)[1]) == pytest.approx(30 + max(step, 0), abs=0.5)


def test_a_restated_book_adds_nothing_to_latency(tmp_path):
    latency = stats(tmp_path, capture_from=3.3, outages=((12, 14, (0, 1)),))["latency_ms"]
    assert latency["min"] == latency["max"] == 0.04


def test_flow_gives_one_line(tmp_path):
    both, one = (stats(tmp_path, *options, losses=(0.2, 0)) for options in ([], ["--flow", A]))
    assert both["channels"][0]["lost_frames"] == 0 < one["channels"][0]["lost_frames"]
    assert [(line["address"], line["lost"]) for line in one["lines"]] == [(A, 0)]
    assert one["outages"] == []


def test_repairs_are_answered_in_time_late_or_not_at_all(tmp_path):
    packets = simulate(replace(SHORT, losses=(0,), restate_ms=None)).packets

    victims = [(each, decode_message(each[1])[0][0]) for each in packets[:-1]]
    victims = [(each, frame) for each, frame in victims if frame.type == 2 and frame.stream == 1][10:40:10]
    kept = [each for each in packets if each not in dict(victims)]
    for (packet, frame), wait in zip(victims, (20, 700, None), strict=True):
        asked_at = packet[0] + SECOND
        request = Repair(
            epoch=frame.epoch, phase=frame.phase, seq=frame.seq, last_phase=frame.phase, last_seq=frame.seq
        )
        kept.append((asked_at, encode(request), HANDLER, SOURCES[0]))
        if wait:
            kept.append((asked_at + wait * MILLISECOND, *packet[1:]))
    path = replace(simulate(SHORT), packets=sorted(kept)).write(tmp_path / "feed.pcap")
    _, result = reported("stats", path)
    resends = result["repairs"]["resend"]
    assert [resends[key] for key in ("asked", "in_time", "late", "unanswered")] == [3, 1, 1, 1]
    assert (resends["wait_ms"]["min"], resends["wait_ms"]["max"]) == (20, 700)
    assert (result["channels"][0]["lost_frames"], result["channels"][0]["recovered_frames"]) == (1, 2)


def test_a_real_subscribers_requests_are_all_counted(tmp_path):

    outcome = simulate(replace(SHORT, losses=(0.1,), repair=True))
    asked = [frame for _, data, _, to in outcome.packets if to == SOURCES[0] for frame in decode_message(data)[0]]
    repairs = stats(tmp_path, losses=(0.1,), repair=True)["repairs"]
    assert repairs["resend"]["asked"] == sum(frame.phase > 0 for frame in asked)
    assert repairs["restate"]["asked"] == sum(frame.phase == 0 for frame in asked)
    assert repairs["resend"]["in_time"] > 0.7 * repairs["resend"]["asked"]


def test_crossed_books_and_top_talkers(tmp_path):
    books = [("OK", 1 + step, 9 - step % 2, 10) for step in range(20)]
    books += [("X", 30, 10, 10), ("X", 31, 11, 10), ("X", 32, 12, 10), ("AUCTION", 33, 12, 10, Status.AUCTION)]
    path = published(tmp_path, books)
    _, result = reported("stats", path)
    assert {each["name"]: (each["crossed"], each["locked"]) for each in result["books"]} == {
        "X": (2, 1),
        "OK": (0, 0),
        "AUCTION": (0, 0),
    }
    assert result["books"][0]["first_crossed"]["time"] == str(instant(0) + 31 * MILLISECOND)
    assert [(each["name"], each["updates"]) for each in result["talkers"]] == [("OK", 20), ("X", 3), ("AUCTION", 1)]


def test_a_connection_has_figures_too(tmp_path):
    run("encode", "demo:updates=500", "--transport", "tcp", "-o", tmp_path / "tcp.pcap")
    _, result = reported("stats", tmp_path / "tcp.pcap")
    (channel,) = result["channels"]
    assert result["lines"] == result["problems"] == []
    assert 0 < channel["peaks"]["1ms"]["messages"] < channel["peaks"]["1s"]["messages"] < channel["messages"]
    assert result["latency_ms"]["count"] > 0


def test_peaks_are_those_of_the_busiest_window_wherever_it_starts():
    random = Random(1)
    times = sorted(random.choice([2, 4]) * SECOND + int(random.gauss(0, 1) ** 5 * 3e7) for _ in range(400))
    sizes = [random.randrange(16, 1_400) for _ in times]
    meter = PeakMeter()
    peaks = {name: Peak() for name in WINDOWS}
    for start in range(0, len(times), 50):
        for name, peak in meter.take(times[start : start + 50], sizes[start : start + 50]).items():
            peaks[name].merge(peak)
    for name, window in WINDOWS.items():
        inside = [[size for at, size in zip(times, sizes, strict=True) if end - window < at <= end] for end in times]
        assert (peaks[name].messages, peaks[name].size) == (max(map(len, inside)), max(map(sum, inside)))


def test_percentiles_are_within_one_percent():
    random = Random(2)
    values = sorted(int(random.lognormvariate(12, 3)) * random.choice([1, 1, -1]) for _ in range(1_000))
    distribution = Distribution()
    distribution.add(values)
    for percent in (1, 25, 50, 90, 99):
        assert distribution.percentile(percent) == pytest.approx(values[10 * percent - 1], rel=0.01)


def test_a_series_of_any_length_is_bounded_and_keeps_its_sum():
    series = Series()
    for second in range(5 * MAX_BINS):
        series.put(second, 2)
    assert len(series.bins) <= MAX_BINS
    assert sum(series.bins.values()) == 10 * MAX_BINS


def test_the_page_draws_each_spell_and_outage(tmp_path):
    result = stats(tmp_path, "--html", tmp_path / "page.html", outages=((5, 8, (0, 1)), (15, 20, (1,))))
    page = (tmp_path / "page.html").read_text()
    assert page.count('<i class="outage"') == len(result["outages"]) == 2
    assert page.count('<i class="stale"') == sum(len(each["spells"]) for each in result["books"]) > 0


def test_a_name_stays_text(tmp_path):
    path = published(tmp_path, [("<b>\u202e", 1, 11, 10)])
    text = run("stats", path, "--html", tmp_path / "page.html").stdout
    page = (tmp_path / "page.html").read_text()
    assert "<b>\\u202e" in text
    assert "&lt;b&gt;\\u202e" in page
    assert "\u202e" not in text + page


def test_every_tells_of_each_interval_and_of_events_in_order(tmp_path):
    outcome = simulate(replace(SHORT, outages=((3, 8, (1,)),), dies_at=12, restarts_at=20))
    path = outcome.write(tmp_path / "feed.pcap")
    told, _, report = run("stats", path, "--every", 5).stdout.partition("\n\n")
    assert report == run("stats", path).stdout
    news = [line.partition(" ")[2] for line in told.split("\n") if " ALERT " in line or " OK " in line]
    for line, phrase in zip(news, (f"{B} is quiet", f"{B} is back", "overdue", "restarted"), strict=False):
        assert phrase in line
    assert len(news) >= 4
    assert "0 of 4 books stale" in told
    assert "4 of 4 books stale" in told


def next_line(process):
    assert select.select([process.stdout], [], [], 30)[0]
    return process.stdout.readline().decode()


def test_a_death_shows_on_a_pipe_that_stays_open(tmp_path):
    start = time.time_ns()
    command = [sys.executable, "-m", "snapfeed_conformance", "stats", "-", "--every", "3600"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        publish(process.stdin, [("ES", 0, 9, 10), ("ES", 0, 8, 10)], start)
        process.stdin.flush()
        alert = next_line(process)
        if "0 of 1 book stale" in alert:  # the test has run across the end of an hour
            alert = next_line(process)
        process.send_signal(signal.SIGINT)
        report = process.stdout.read().decode()
    assert "ALERT" in alert
    assert parse_time(alert.split()[0]) - start == pytest.approx(1_250 * MILLISECOND, abs=MILLISECOND)
    assert "1 of 1 book went stale" in report


def test_bad_input_is_refused(tmp_path):
    outcome = simulate(SHORT)
    path = outcome.write(tmp_path / "feed.pcap")
    other = replace(outcome, packets=outcome.packets[-1:]).write(tmp_path / "other.pcap")
    for arguments, phrase in (
        ([other], "no Snapfeed"),
        ([tmp_path / "absent.pcap"], "absent.pcap"),
        ([path, "--lines", f"{A},233.252.0.9:1"], "233.252.0.9:1"),
        ([path, "--flow", "tcp"], "--flow"),
        ([path, "--html", path], "is an input"),
        ([path, "--every", "nan"], "--every"),
        ([path, "--every", 1, "--scheduler", "tcp://127.0.0.1:1"], "--scheduler"),
    ):
        assert phrase in run("stats", *arguments, status=2).stderr


def test_the_orderly_end_of_a_feed_is_not_listed_as_staleness(tmp_path):
    run("encode", "demo:books=2", "--updates", 50, "-o", tmp_path / "feed.pcap")
    other_traffic = BytesIO()
    CaptureWriter(other_traffic).datagram(START + 60 * SECOND, b"x", HANDLER, HANDLER)
    with (tmp_path / "feed.pcap").open("ab") as file:
        file.write(other_traffic.getvalue()[PCAP_HEADER_SIZE:])
    text = " ".join(run("stats", tmp_path / "feed.pcap").stdout.split())
    assert "Causes of staleness" not in text
    assert "2 books after the feed's orderly end, which is no fault" in text
