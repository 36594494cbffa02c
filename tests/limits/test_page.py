"""docs/limits.md gives the figures that the code has."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from snapfeed.inputs import MAX_RECORD_EXPANSION
from snapfeed_conformance.cli.report import MAX_REPORT_SIZE

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
IN_THE_REFERENCE = """
Expansion of a compressed | inputs.MAX_COMPRESSION_RATIO
Expansion of a zip | sources.content.MAX_ZIP_RATIO
A packet record | captures.storage.container.MAX_RECORD_SIZE
Interfaces | captures.storage.pcapng.MAX_INTERFACES
Flows listed | captures.transport.traffic.MAX_FLOWS
Open Snapfeed | captures.transport.traffic.MAX_SNAPFEED_FLOWS
Tunnels | captures.transport.network.MAX_TUNNEL_DEPTH
The head of | captures.transport.directions.MAX_HTTP_HEAD_SIZE
Time that an IP | captures.transport.fragments.MAX_FRAGMENT_AGE
Packets that may pass | captures.transport.fragments.MAX_FRAGMENT_DISTANCE
IP fragments that | captures.transport.fragments.MAX_FRAGMENT_BYTES
TCP data that | captures.transport.tcp.MAX_WAITING_BYTES
Time that TCP | captures.transport.tcp.MAX_RETRANSMISSION_WAIT
That time, if | captures.transport.tcp.MAX_REORDERING_WAIT
Unfinished | captures.transport.traffic.MAX_HELD_BYTES
A WebSocket message, | captures.transport.websocket.MAX_MESSAGE_SIZE
The first WebSocket | captures.transport.search.MAX_SOUGHT_MESSAGE_SIZE
Messages held until | captures.transport.recognition.MAX_HELD_ITEMS
Bytes of a connection | captures.transport.directions.MAX_SEARCHED_BYTES
Wait to tell | captures.lines.MAX_WAIT
That wait, on | captures.lines.MAX_LIVE_WAIT
Messages held during | captures.lines.MAX_HELD_ITEMS
Bytes held during | captures.lines.MAX_HELD_BYTES
Wait for a stream | captures.naming.MAX_LIVE_NAME_WAIT
Age of a pipe | captures.present.MAX_LIVE_LAG
Stream names | captures.naming.MAX_NAMES
Snapshots kept | subscribing.onlooker.MAX_RESUMABLE_SNAPSHOTS
Packets and events | captures.evidence.trails.MAX_TRAIL_ENTRIES
Samples of | captures.following.audience.MAX_SAMPLES_AT_ONCE
Characters in a line | sources.lines.MAX_LINE_LENGTH
Lines searched | sources.reader.MAX_TITLE_LINES
Rows searched | sources.table.MAX_LOOK_AHEAD
Names in a source | sources.records.MAX_NAMES
Characters in a number | decimals.MAX_NUMBER_LENGTH
Levels on one side | sources.tardis.MAX_KEPT_LEVELS
The settings | live.settings.MAX_FILE_SIZE
A WebSocket message from a subscriber | live.link.MAX_MESSAGE_FROM_SUBSCRIBER
A WebSocket message from a publisher | live.link.MAX_MESSAGE_FROM_PUBLISHER
Datagrams that wait | live.udp.MAX_UNSENT
Datagrams held back | live.udp.MAX_DELAYED
Names that a relay | live.relay.MAX_FETCHES
Seconds that a relay | live.relay.FETCH_SECONDS
Messages that wait for a client's application, on a | live.reliable_feed.MAX_WAITING_EVENTS
Messages that wait for a client's application, on UDP | live.datagram_feed.MAX_WAITING_MESSAGES
Bytes of those | live.datagram_feed.MAX_WAITING_BYTES
Books or stale marks | live.inbox.MAX_WAITING_STATES
Bytes that a connection | publishing.reliable.MAX_BACKLOG
Output that waits | publishing.channel.MAX_UNTAKEN
Frames that one resend | publishing.repair.MAX_UNITS_EXAMINED
DATA that waits | subscribing.ordering.MAX_QUEUED_BYTES
A subscriber's ranges | subscribing.phases.MAX_RANGES
Deltasnaps that a book | subscribing.view.MAX_KEPT_DELTASNAPS
Resend requests | subscribing.requests.MAX_RESEND_REQUESTS
Closed books | subscribing.reliable.MAX_CLOSED_BOOKS
"""
IN_THE_KIT = """
Streams followed | auditor.path.memory.MAX_STREAMS
Channels followed | auditor.path.watch.MAX_CHANNELS
Epochs | auditor.path.epochs.MAX_EPOCHS
Frames that wait | auditor.path.contents.MAX_UNNAMED_BYTES
Deltasnaps that wait | auditor.path.contents.MAX_WAITING
Ranges | auditor.holes.MAX_RANGES
Streams with the same | auditor.verdict.settle.MAX_PLACES
Findings of one kind | auditor.verdict.settle.MAX_SHOWN_WITH_BOOKS
Messages of the channel | suite.subscriber.shown.MAX_MESSAGES
Wait for the answer | health.repairs.LONGEST_WAIT
Requests that await | health.repairs.MAX_AWAITED
Frames of each capture | comparing.matching.MAX_UNSETTLED
Unpaired | comparing.frames.MAX_FRAMES_LISTED
Findings, | report.terminal.MAX_SHOWN
Findings on | report.html.MAX_FINDINGS
Streams on an HTML | report.html.MAX_STREAMS
Timelines | report.timeline.MAX_TIMELINES
Streams in one | report.timeline.MAX_LANES
One line of | adapters.process.MAX_LINE
Events in answer | adapters.process.MAX_EVENTS
Output in answer | adapters.process.MAX_REPLY
Times that an adapter | suite.workers.MAX_HANGS
Cases in a row | suite.workers.MAX_MISHAPS_IN_A_ROW
Attempts | suite.shrink.MAX_ATTEMPTS
Failures that are saved | suite.results.MAX_SAVED
A scenario file | suite.saved.MAX_SIZE
A step's | suite.scenario_json.MAX_COUNT
Milliseconds of a publisher | suite.validation.MAX_DURATION
Messages and requests | suite.validation.MAX_REPEATED_BYTES
A known-failure | suite.known.MAX_SIZE
Patterns in | suite.known.MAX_PATTERNS
Names given to | probe.undriven.plan.MAX_NAMES
URLs given to | probe.undriven.plan.MAX_URLS
Names of a source | probe.undriven.source_file.MAX_SOURCE_NAMES
Traffic that a plain | probe.undriven.plan.MAX_RECORDED_BYTES
That traffic | probe.undriven.plan.MAX_STRESS_BYTES
Traffic of a driven | probe.driven.stage.MAX_RECORDED_BYTES
Milliseconds of a named scenario, with `probe | probe.driven.trials.MAX_NAMED_MS
Milliseconds of any other scenario, with `probe | probe.driven.trials.MAX_OTHER_MS
Milliseconds of a named scenario, with `test | handler.trials.MAX_NAMED_MS
Milliseconds of any other scenario, with `test | handler.trials.MAX_OTHER_MS
Connections that a handler | handler.trials.MAX_CONNECTIONS
Bytes of names | handler.trials.MAX_NAMES_SIZE
Milliseconds for which | handler.playing.MAX_LATENESS_MS
Milliseconds that a busy machine adds | probe.driven.allowance.MAX_AWAITED_MS
Seconds for repeating doubtful scenarios, with `probe | probe.driven.certify.REPEAT_SECONDS
Seconds for repeating doubtful scenarios, with `test | handler.certify.REPEAT_SECONDS
Output of a handler | handler.log.MAX_HEARD
Messages that `watch` | cli.watch.MAX_UNNAMED_MESSAGES
"""
ROWS = [
    pytest.param(package, *row.split(" | "), id=row.partition(" | ")[2])
    for package, rows in (("snapfeed", IN_THE_REFERENCE), ("snapfeed_conformance", IN_THE_KIT))
    for row in rows.strip().splitlines()
]
UNITS = {"": 1, " times": 1, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30, " s": 10**9}


@pytest.mark.parametrize(("package", "start", "constant"), ROWS)
def test_a_row_states_its_constant(package, start, constant):
    ((number, unit),) = re.findall(rf"^\| {re.escape(start)}[^|]*\| ([\d,]+)( \w+)? \|", PAGE, re.MULTILINE)
    module, _, name = constant.rpartition(".")
    assert getattr(import_module(f"{package}.{module}"), name) == int(number.replace(",", "")) * UNITS[unit]


def test_the_text_states_its_constants():
    text = " ".join(PAGE.split())
    assert f"expand to {MAX_RECORD_EXPANSION // 2**10} KiB for each packet or line" in text
    assert f"a JSON report of more than {MAX_REPORT_SIZE // 2**30} GiB" in text
