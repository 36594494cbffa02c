"""The life of a channel: its start, its promises, its phases and messages, its restart and its end."""

from snapfeed_conformance.suite.publisher.named.table import DATAGRAM, RELIABLE, numbered, scenario
from snapfeed_conformance.suite.publisher.script import BOOK, OTHER, STREAM, WARM_UP_MS, Script, market
from snapfeed_spec.constants import HEADER_SIZE, MAX_DATAGRAM_FILL, MAX_FRAME_SIZE, MAX_SEQ

BOOK_ROLL_OVER_EFFORT = 4
"""The effort from which a book is rolled over even if a data stream can be, which is many times quicker."""

TOO_DEEP_FOR_A_PAIR = 400
"""So many levels that a snapshot and its deltasnap do not fit one datagram."""


@scenario("STREAM-2 STREAM-3")
def epoch_from_the_clock(s: Script) -> None:
    """A channel opens as the publisher starts, and nothing is sent within the epoch's second."""
    s.wait(-WARM_UP_MS).follow()
    s.wait(WARM_UP_MS).publish()


@scenario("SUB-9 BOOK-6")
def book_in_the_first_second(s: Script) -> None:
    """A book that gets its only state before the epoch's second has passed is sent afterwards."""
    s.wait(-WARM_UP_MS).follow()
    s.wait(10).publish().wait(WARM_UP_MS)


@scenario("STREAM-10 STREAM-16", DATAGRAM, "data", numbered("after-{}-ms", 1, 450, 850))
def message_in_the_first_second(s: Script, wait: int) -> None:
    """A message that has to wait for the epoch's second to pass is sent, and its heartbeats follow in time."""
    s.wait(-WARM_UP_MS).follow(STREAM)
    s.wait(wait).message().wait(WARM_UP_MS)


@scenario("SUB-10", RELIABLE)
def congestion_in_the_first_second(s: Script) -> None:
    """A connection that is congested when the epoch's second passes stays so."""
    channel = s.wait(-WARM_UP_MS).follow()
    s.do("congest", channel).wait(WARM_UP_MS).publish().burst(3).wait(10).do("drain", channel)
    s.wait(10).do("congest", channel).burst(2).wait(10).do("drain", channel).wait(1_500)


@scenario("STREAM-3 STREAM-4 STREAM-5")
def keepalives(s: Script) -> None:
    """A channel with nothing to carry starts with a keepalive, and keeps every promise for half a minute."""
    s.declare(BOOK).open(s.kind, depth=5)
    s.wait(30_000)


@scenario("STREAM-4 STREAM-5")
def keepalives_among_updates(s: Script) -> None:
    """Other frames do not stand in for keepalives."""
    s.publish().follow()
    s.burst(40, 300)


@scenario("STREAM-16 STREAM-6 STREAM-15 SUB-2", needs="data")
def first_messages(s: Script) -> None:
    """Messages are sent once each, unchanged and in order."""
    channel = s.follow(STREAM)
    s.do("settle").message().message().wait(10).message().do("settle").do("expect", channel, name=STREAM)


_ROOM = MAX_DATAGRAM_FILL - HEADER_SIZE
_PAYLOADS = {
    "empty": [b"", b"", b"x", b""],
    "repeated": [b"same"] * 3,
    "every-byte": [bytes(range(256)), b"\xd1\x30\x00\x10" * 8, b"\0"],
    "around-a-datagram": [b"a", bytes(_ROOM - 1), b"b", bytes(_ROOM), b"c", bytes(_ROOM + 1), b"d"],
    "largest": [b"a", bytes(MAX_FRAME_SIZE - HEADER_SIZE), b"b"],
}


@scenario("STREAM-16 FRAME-2 FRAME-3", needs="data", each=_PAYLOADS)
def messages(s: Script, payloads: list[bytes]) -> None:
    """A message is opaque, whatever its size and content."""
    s.follow(STREAM)
    for payload in payloads:
        s.wait(1).message(payload)


@scenario("TRANSPORT-2 STREAM-7", DATAGRAM, "data", each=numbered("{}-bytes", 1, 334, 685))
def datagrams_of_messages(s: Script, size: int) -> None:
    """Messages that come all at once do not overfill a datagram."""
    s.follow(STREAM)
    s.wait(10).message(bytes(size), 100)


@scenario("TRANSPORT-2 STREAM-6", DATAGRAM)
def datagrams_of_books(s: Script) -> None:
    """The first frames of thirty books do not overfill a datagram."""
    for number in range(30):
        s.publish(market(middle=1_000 * number), f"S{number}")
    s.follow(*s.books, depth=8)


@scenario("STREAM-16", RELIABLE, "data")
def messages_to_several(s: Script) -> None:
    """Each subscriber gets every message from when it joined, whatever rate it asked for."""
    for interval in (0, 1_000, 0):
        s.follow(STREAM, interval_ms=interval)
        s.wait(10).message().message().wait(10)


@scenario("STREAM-6 STREAM-15 STREAM-16 STREAM-5", needs="data")
def streams_share_the_phases(s: Script) -> None:
    """Two books and a data stream start and pause in turn, and take consecutive phases."""
    s.publish().publish(market(middle=500), OTHER).follow(BOOK, OTHER, STREAM)
    for pause in (50, 1_100, 3_500, 700, 4_000):
        s.wait(pause).message().wait(pause // 2).resize().resize(name=OTHER if pause > 1_000 else BOOK).message()


_IDLE_SPELLS = numbered("{}-ms", 99, 100, 101, 999, 1000, 1001, 3099, 3100, 3101, 12_000, 40_000)


@scenario("STREAM-9 STREAM-10 STREAM-11 STREAM-12 STREAM-14", DATAGRAM, each=_IDLE_SPELLS)
def idle_book(s: Script, idle: int) -> None:
    """A book falls idle and then changes again: each heartbeat keeps its promise, and a stop ends the phase."""
    s.publish().follow()
    s.burst(2).burst(2, idle).wait(4_000)


@scenario("STREAM-9 STREAM-10 STREAM-11 STREAM-6", DATAGRAM, "data", each=_IDLE_SPELLS)
def idle_data(s: Script, idle: int) -> None:
    """A data stream falls idle and then goes on."""
    s.follow(STREAM)
    s.wait(10).message().message().wait(idle).message().wait(idle).message().wait(4_000)


@scenario("STREAM-4 SUB-9", RELIABLE)
def idle_subscription(s: Script) -> None:
    """A book changes after a minute's silence."""
    s.publish().follow()
    s.burst(2).wait(61_000).burst(2)


@scenario("STREAM-10 STREAM-14 SUB-9", DATAGRAM, "intervals")
def heartbeats_between_slow_updates(s: Script) -> None:
    """A stream is idle on the wire while its changes wait for a long interval."""
    s.publish().follow(interval_ms=4_000)
    s.burst(12, 900)


@scenario("STREAM-14 STREAM-17 BOOK-6", DATAGRAM, "channels")
def phase_starts_on_an_old_snapshot(s: Script) -> None:
    """A shallow channel stops its phase while a deep one goes on, and then starts another."""
    s.publish().follow(depth=8)
    s.follow(depth=1)
    s.wait(10).resize().wait(2_000).resize(index=5).wait(2_000).resize()


@scenario("DELTA-1 STREAM-14", DATAGRAM, "channels")
def snapshot_is_renewed_for_another_channel(s: Script) -> None:
    """Between changes, deep channels open and need a new snapshot. A shallow one is sent each base that it lacks."""
    s.publish(market(TOO_DEEP_FOR_A_PAIR)).follow(depth=2)
    _open_deep_channels_between_changes(s)


@scenario("DELTA-1 STREAM-14 SUB-7", DATAGRAM, "channels reliable resume")
def snapshot_is_renewed_beside_a_resumed_stream(s: Script) -> None:
    """A resumed connection keeps an old snapshot in use, while deep channels open and need a new one."""
    s.publish(market(TOO_DEEP_FOR_A_PAIR)).follow(depth=TOO_DEEP_FOR_A_PAIR)
    connection = s.open()
    s.subscribe(connection).wait(10).do("disconnect", connection)
    s.subscribe(s.wait(10).open(), mode="resume")
    _open_deep_channels_between_changes(s)


def _open_deep_channels_between_changes(s: Script) -> None:
    for _ in range(3):
        s.wait(10).resize().wait(10).follow(depth=TOO_DEEP_FOR_A_PAIR)
    s.burst(2)


@scenario("STREAM-8 STREAM-6 STREAM-7")
def roll_over(s: Script) -> None:
    """A stream passes seq 65,535 with no pause in which to stop."""
    if s.has("data"):
        s.follow(STREAM)
        s.wait(10).message().message(b"", MAX_SEQ - 3).message().message().message().message().wait(10)
    if s.effort >= BOOK_ROLL_OVER_EFFORT or not s.has("data"):
        s.publish(market(2))
        if s.kind == "reliable" or not s.has("data"):
            s.follow()
        for _ in range(MAX_SEQ // 1_000 + 1):
            s.wait(1).burst(1_000, 0)


@scenario("STREAM-1 STREAM-3 STREAM-6 BOOK-6", each=numbered("after-{}-ms", 10, 1500, 40_000))
def restart(s: Script, life: int) -> None:
    """A restarted publisher takes a greater epoch, and counts its phases from 1."""
    for middle in (10_000, 500, 70_000):
        s.publish(market(middle=middle))
        if s.kind == "reliable" or middle == 10_000:
            s.follow()
        s.burst(2).wait(life).do("restart").wait(WARM_UP_MS).books.clear()


@scenario("STREAM-18", needs="identity")
def identity(s: Script) -> None:
    """Every keepalive of a life has one identity, on each channel and up to the end. The next life has another."""
    for life in range(2):
        s.publish()
        if s.kind == "reliable" or not life:
            s.follow()
        if s.kind == "reliable" or (s.has("channels") and not life):
            s.wait(1_500).follow()
        s.burst(2).wait(2_500)
        if not life:
            s.do("restart").wait(WARM_UP_MS).books.clear()
    if s.has("end"):
        s.do("end")


@scenario("STREAM-1 STREAM-2")
def restart_within_a_second(s: Script) -> None:
    """Restarts within the first second, and later, never put one epoch in two lives."""
    s.wait(-WARM_UP_MS).follow()
    for wait in (10, 300, 1_500):
        s.wait(wait).do("restart")
        if s.kind == "reliable":
            s.follow()
    s.wait(WARM_UP_MS).publish()


@scenario("STREAM-13", needs="end", each={"busy": (0, 0), "idle": (5_000, 0), "change-waiting": (10, 500)})
def end(s: Script, timing: tuple[int, int]) -> None:
    """Every phase stops, a keepalive with STOP follows, and then there is nothing new."""
    s.publish().publish(market(middle=500), OTHER).follow(BOOK, OTHER, *[STREAM] * s.has("data"), interval_ms=timing[1])
    if s.has("data"):
        s.wait(10).message()
    s.burst(2).wait(timing[0]).do("end").wait(12_000)


@scenario("STREAM-12 STREAM-13", DATAGRAM, "end intervals")
def end_with_a_phase_to_start(s: Script) -> None:
    """A change waits for a long interval, and its stream may have stopped, when the channel ends."""
    s.publish().follow(interval_ms=8_000)
    s.burst(2).wait(5_000).do("end").wait(2_000)


@scenario("STREAM-13", needs="end")
def end_before_any_phase(s: Script) -> None:
    """A channel that has carried nothing is ended too."""
    s.declare(BOOK).open(s.kind, depth=5)
    s.wait(10).do("end").wait(2_000)


@scenario("STREAM-13", needs="end")
def end_of_a_channel_from_the_first_second(s: Script) -> None:
    """A channel that had to wait for the epoch's second to pass is ended like any other."""
    s.wait(-WARM_UP_MS).follow()
    s.wait(WARM_UP_MS).publish().burst(2).wait(10).do("end").wait(2_000)


@scenario("SUB-9", needs="end intervals")
def end_at_the_instant_of_a_change(s: Script) -> None:
    """Several books change within their interval, and the channel ends at once. Each last state is sent."""
    s.publish().publish(market(middle=500), OTHER).follow(BOOK, OTHER, interval_ms=500)
    s.wait(1_000).burst(2).burst(2, name=OTHER).resize().do("end")


@scenario("STREAM-13", RELIABLE, "end")
def end_while_congested(s: Script) -> None:
    """A congested connection is ended once it drains, or is just closed."""
    channel = s.publish().follow()
    s.follow()
    s.wait(10).do("congest", channel).burst(2).wait(10).do("end").wait(500).do("drain", channel)


@scenario("TRANSPORT-4", DATAGRAM, "lines")
def lines_a_and_b(s: Script) -> None:
    """Two lines carry the same frames through updates, heartbeats, restatements and repair."""
    channel = s.publish().open("lines", depth=5)
    if s.has("data"):
        s.wait(10).message().message()
    s.churn()
    if s.has("repair"):
        s.wait(30).do("resend", channel, mode="all")
    s.wait(11_000)
    if s.has("end"):
        s.do("end")
