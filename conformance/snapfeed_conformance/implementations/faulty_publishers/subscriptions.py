"""Faults in answering subscribers, and in when books are sent to them."""

from collections.abc import Callable
from dataclasses import replace

from snapfeed.book import Book
from snapfeed.codec import decode, decode_message, encode
from snapfeed.codec.headers import split_frames
from snapfeed.frames import Close, Deltasnap, Describe, Frame, Snapshot, Stop, Subscribe, Unsubscribe, is_keepalive
from snapfeed.publishing import Refusal
from snapfeed.publishing.streams import OutgoingStream
from snapfeed.publishing.topics import BookTopic
from snapfeed.tailoring.formatter import Buffer
from snapfeed_conformance.implementations.bugs import Bug
from snapfeed_conformance.implementations.faulty_publishers.streams import Update
from snapfeed_conformance.implementations.faulty_publishers.table import fault, misconfigured
from snapfeed_conformance.implementations.lookalike import Edit, Hook, Wire
from snapfeed_spec.constants import MAX_DEPTH, Kind, Reason


def _asking(edit: Callable[[Wire, Subscribe], Subscribe]) -> Hook:
    """Return a hook that changes each SUBSCRIBE, and keeps the true one under its name."""

    def hook(wire: Wire, raw: bytes) -> bytes:
        for frame in decode_message(raw)[0]:
            if isinstance(frame, Subscribe):
                wire.memo[frame.name] = frame
                return encode(edit(wire, frame))
        return raw

    return hook


def _first(messages: list[bytes], chosen: Callable[[Frame], bool]) -> list[bytes]:
    """Return the same frames, one to a message, with the chosen ones ahead of the others."""
    return sorted((raw for data in messages for raw in split_frames(data)), key=lambda raw: not chosen(decode(raw)))


@fault("SUB-1", "socket", "output")
def sends_nothing(wire: Wire, messages: list[bytes]) -> list[bytes]:
    """It never sends a byte."""
    return []


misconfigured(
    "refuses-everything",
    "It answers every SUBSCRIBE with CLOSE.",
    "SUB-1",
    settings=lambda now: {"grant": lambda request: Refusal()},
)


@fault("SUB-1", "capture socket")
def silent_about_unknown_names(wire: Wire, frame: Frame) -> Edit:
    """It does not answer a SUBSCRIBE for a name that it lacks."""
    return [] if isinstance(frame, Close) and frame.reason == Reason.UNKNOWN_NAME else None


@fault("SUB-2", "capture socket", "output")
def describes_afterwards(wire: Wire, messages: list[bytes]) -> list[bytes]:
    """It sends the snapshot first, and then DESCRIBE."""
    described = wire.reliable and any(isinstance(f, Describe) for data in messages for f in decode_message(data)[0])
    return _first(messages, lambda frame: not isinstance(frame, Describe)) if described else messages


@fault(
    "SUB-3",
    "capture socket",
    hooks={"request": _asking(lambda _, frame: replace(frame, depth=0))},
    kind=Bug.DEPTH_IGNORED,
)
def ignores_the_depth(wire: Wire, frame: Frame) -> None:
    """It grants the depth asked for, and sends every level."""
    if isinstance(frame, Describe) and frame.kind == Kind.BOOK and frame.name in wire.memo:
        frame.depth = min(wire.memo[frame.name].depth or MAX_DEPTH, MAX_DEPTH)


@fault("SUB-3", "capture socket", "update", kind=Bug.WRONG_BASE)
def new_depth_without_a_snapshot(
    wire: Wire, update: Update, stream: OutgoingStream, base: Buffer, delta: Buffer | None
) -> None:
    """After a change of depth it goes on with deltasnaps."""
    if wire.reliable and stream.phase and stream.base is None:
        wire.fired()
        stream.base = base.version
    update(stream, base, delta)


@fault("SUB-4", "capture")
def one_stream_id(wire: Wire, frame: Frame) -> None:
    """Every subscription of a connection is stream 1."""
    if wire.reliable and frame.stream:
        frame.stream = 1


@fault("SUB-5", "capture socket", "request")
def ignores_unsubscribe(wire: Wire, raw: bytes) -> bytes:
    """It goes on sending after UNSUBSCRIBE."""
    return b"" if any(isinstance(frame, Unsubscribe) for frame in decode_message(raw)[0]) else raw


@fault("SUB-5", "capture socket")
def closes_without_a_stop(wire: Wire, frame: Frame) -> Edit:
    """It answers UNSUBSCRIBE with CLOSE alone."""
    return [] if wire.reliable and isinstance(frame, Stop) and not wire.ended else None


@fault("SUB-6", "capture", "withdraw")
def closes_on_datagrams(wire: Wire, withdraw: Callable[[OutgoingStream], None], stream: OutgoingStream) -> None:
    """It sends CLOSE on a datagram channel when a book is withdrawn."""
    withdraw(stream)
    if not wire.reliable:
        wire.inject(encode(Close(epoch=wire.publisher.epoch, reason=Reason.WITHDRAWN, name=stream.name)))


_IN_THIS_EPOCH = _asking(lambda wire, frame: replace(frame, epoch=wire.publisher.epoch) if frame.held_depth else frame)


@fault("SUB-7", "capture socket", "request", kind=Bug.EPOCH_UNCHECKED)
def resumes_any_epoch(wire: Wire, raw: bytes) -> bytes:
    """It resumes by version and depth, whatever the epoch."""
    return bytes(_IN_THIS_EPOCH(wire, raw))


@fault("DELTA-1", "capture socket", "update", kind=Bug.SKIPPED_BASE)
def skips_snapshots(wire: Wire, update: Update, stream: OutgoingStream, primary: Buffer, delta: Buffer | None) -> None:
    """A subscriber who was passed over when the snapshot was renewed gets just the deltasnap."""
    if delta and stream.base not in (None, primary.version):
        wire.fired()
        stream.base = primary.version
    update(stream, primary, delta)


@fault("DELTA-1", seam="update")
def takes_a_deltasnap_for_its_base(
    wire: Wire, update: Update, stream: OutgoingStream, primary: Buffer, delta: Buffer | None
) -> None:
    """After it sends a snapshot with its deltasnap, it notes the deltasnap's version as the subscriber's base."""
    base_before = stream.base
    update(stream, primary, delta)
    if delta and base_before != primary.version and stream.base == primary.version:
        wire.fired()
        stream.base = delta.version


@fault("SUB-8", "capture socket", hooks={"request": _asking(lambda _, frame: replace(frame, interval_ms=0))})
def ignores_the_interval(wire: Wire, frame: Frame) -> None:
    """It grants the interval asked for, and sends every update."""
    if isinstance(frame, Describe) and frame.kind == Kind.BOOK and frame.name in wire.memo:
        frame.interval_ms = wire.memo[frame.name].interval_ms


def _note_change(wire: Wire, publish: Callable[[str, Book, int], int], name: str, book: Book, now: int) -> int:
    wire.memo[name] = now
    return publish(name, book, now)


@fault("SUB-9", "source", "update", {"publisher_publish": _note_change}, kind=Bug.THROTTLED_AWAY)
def throttle_without_a_timer(
    wire: Wire, update: Update, stream: OutgoingStream, primary: Buffer, delta: Buffer | None
) -> None:
    """A change that comes too soon is dropped, not put off."""
    changed_at = wire.publisher.wire.memo.get(stream.name)
    if stream.interval_ms and stream.version is not None and changed_at != wire.publisher.now:
        wire.fired()
    else:
        update(stream, primary, delta)


@fault("SUB-9", seam="publisher_end", kind=Bug.THROTTLED_AWAY)
def ends_with_a_change_waiting(wire: Wire, end: Callable[[int], None], now: int) -> None:
    """A change that waits for its interval is dropped when the channel ends."""
    wire.fired()
    wire.publisher.advance(now)
    for topic in wire.publisher.topics.values():
        if isinstance(topic, BookTopic):
            for stream in topic.streams:
                stream.version = topic.newest_version  # as if it had been sent
    end(now)


@fault("BOOK-6", kind=Bug.JOIN_RACE)
def resumes_with_no_actions(wire: Wire, frame: Frame) -> None:
    """The deltasnap with which it resumes a book has the newest version, and none of its changes."""
    if isinstance(frame, Deltasnap) and frame.seq == 1:
        frame.actions = []


@fault("SUB-9")
def two_timers_in_a_row(wire: Wire, frame: Frame) -> None:
    """A change can wait for twice the interval granted."""
    if isinstance(frame, Describe) and frame.interval_ms > 1:
        frame.interval_ms //= 2


@fault("SUB-9", "source", "update", kind=Bug.JOIN_RACE)
def joins_at_the_snapshot(
    wire: Wire, update: Update, stream: OutgoingStream, primary: Buffer, delta: Buffer | None
) -> None:
    """A new subscriber gets the snapshot without the deltasnap that has been made since."""
    if delta and wire.reliable and stream.version is None:
        wire.fired()
        delta = None
    update(stream, primary, delta)


@fault("SUB-9")
def sends_no_books(wire: Wire, frame: Frame) -> Edit:
    """It grants every subscription, and sends only keepalives."""
    if is_keepalive(frame):
        frame.phase = 0
    return [] if frame.seq else None


@fault("SUB-10", seam="set_congested")
def queues_when_congested(wire: Wire, set_congested: Callable[[bool, int], None], congested: bool, now: int) -> None:
    """It writes every update, however full the socket."""
    wire.fired()


@fault("SUB-10", seam="output")
def keepalive_before_the_books(wire: Wire, messages: list[bytes]) -> list[bytes]:
    """A connection that drains gets its overdue keepalive first."""
    frames = [frame for data in messages for frame in decode_message(data)[0]]
    if wire.reliable and any(map(is_keepalive, frames)) and any(isinstance(f, Snapshot | Deltasnap) for f in frames):
        return _first(messages, is_keepalive)
    return messages


@fault("SUB-11", "capture", "publisher_withdraw")
def withdraws_a_full_book(wire: Wire, withdraw: Callable[[str, int], None], name: str, now: int) -> None:
    """It closes a book's subscriptions without emptying it."""
    wire.fired()
    wire.publisher.advance(now)
    topic = wire.publisher.topics[name]
    topic.withdrawn = True
    for stream in list(topic.streams):
        stream.channel.withdraw(stream)
