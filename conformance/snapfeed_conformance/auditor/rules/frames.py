"""The form of frames and messages, and the transports. The decoder names a malformed frame's requirement."""

from collections import Counter, defaultdict
from itertools import islice

from snapfeed.codec import decode, decode_message
from snapfeed.codec.headers import split_frames
from snapfeed.frames import Subscribe
from snapfeed_conformance.auditor.observations import (
    BadRequestOutcome,
    ClosedWithinFrame,
    DatagramsSettled,
    EpochBegan,
    FrameRepeated,
    LargeDatagram,
    LineCarried,
    MessageMalformed,
    Party,
    RequestsRead,
    StreamGranted,
    WatchEnding,
    WebSocketMisused,
    WebSocketOpened,
)
from snapfeed_conformance.auditor.rules.registry import Evidence, Rule, rule
from snapfeed_conformance.auditor.state import PATIENCE, ChannelState
from snapfeed_conformance.auditor.verdict.check import Check
from snapfeed_conformance.auditor.wording import milliseconds
from snapfeed_conformance.summaries import mention_frame
from snapfeed_spec.constants import MAX_DATAGRAM_FILL, WEBSOCKET_SUBPROTOCOL

_FORM = tuple(f"SF-FRAME-{number}" for number in (1, 2, 3, 4, 5, 6, 8, 9, 10))


@rule(*_FORM, "SF-FRAME-7", "SF-STREAM-8", "SF-BOOK-1", "SF-BOOK-2", "SF-BOOK-3", "SF-BOOK-4", "SF-DELTA-2")
def malformed(check: Check, seen: MessageMalformed) -> None:
    error = seen.error
    summary = f"The {seen.sender} sent a malformed frame: {error.detail}, at byte {error.offset}."
    check.under(error.requirement).fail(seen, summary, kind="malformed", party=seen.sender)


@rule(*_FORM, "SF-TRANSPORT-2")
def well_formed(check: Check, seen: EpochBegan | RequestsRead) -> None:
    party: Party = "publisher" if isinstance(seen, EpochBegan) else "subscriber"
    for requirement in _FORM if seen.channel.reliable else (*_FORM, "SF-TRANSPORT-2"):
        check.under(requirement).tested(party)


@rule("SF-FRAME-7")
def text_was_read(check: Check, seen: StreamGranted) -> None:
    check.tested()


@rule("SF-FRAME-3")
def closed_within_a_frame(check: Check, seen: ClosedWithinFrame) -> None:
    if not seen.was_congested:  # a publisher may drop a subscriber that does not read
        summary = f"The {seen.sender} closed the connection within a frame."
        check.fail(seen, summary, found=seen.detail, party=seen.sender)


@rule("SF-FRAME-13")
def bad_request_ends_the_connection(check: Check, seen: BadRequestOutcome) -> None:
    channel = seen.channel
    since = max(seen.since, channel.free_since)
    excess = seen.at.time - since - PATIENCE - channel.view.jitter
    if seen.closed:
        check.tested()
    elif excess > 0:
        found = f"still open after {milliseconds(seen.at.time - seen.since)}"
        check.fail_for_time(
            seen, since, excess, "The connection stays open after a malformed request.", "its end", found
        )


@rule("SF-TRANSPORT-2")
def overfilled(check: Check, seen: LargeDatagram) -> None:
    if seen.largest_frame <= MAX_DATAGRAM_FILL:
        summary = f"The {seen.sender} overfills a datagram."
        check.fail(seen, summary, f"{MAX_DATAGRAM_FILL:,} bytes at most", f"{seen.size:,} bytes", party=seen.sender)


@rule("SF-TRANSPORT-3")
def subprotocol(check: Check, seen: WebSocketOpened) -> None:
    summary = "The subprotocol is not agreed."
    if seen.offered is not None:
        check.tested("subscriber")
        if WEBSOCKET_SUBPROTOCOL not in seen.offered:
            check.fail(seen, summary, WEBSOCKET_SUBPROTOCOL, "the subscriber did not offer it", party="subscriber")
    check.tested()
    if seen.chosen != WEBSOCKET_SUBPROTOCOL:
        check.fail(seen, summary, WEBSOCKET_SUBPROTOCOL, f"the publisher chose {seen.chosen or 'none'}")


@rule("SF-TRANSPORT-3")
def binary_messages(check: Check, seen: WebSocketMisused) -> None:
    summary = f"The {seen.sender} does not keep to binary WebSocket messages."
    check.fail(seen, summary, "a binary message", seen.detail, party=seen.sender)


@rule("SF-TRANSPORT-4")
def lines_agree(check: Check, seen: FrameRepeated) -> None:
    if seen.on_another_line:
        check.tested()
        if not seen.identical:
            check.fail(seen, "Lines A and B differ.", seen.bytes_expected, mention_frame(seen.frame))


@rule("SF-TRANSPORT-4")
def lines_were_compared(check: Check, seen: DatagramsSettled) -> None:
    if any(arrival.twin for arrival in seen.arrivals):
        check.tested()


@rule("SF-TRANSPORT-4", at_the_sender=True)
class LinesCarryTheSame(Rule):
    """Each datagram is counted up on line A and down on line B. Where nothing is lost, their frames come out even."""

    def __init__(self, check: Check, evidence: Evidence) -> None:
        super().__init__(check, evidence)
        self._balances: defaultdict[ChannelState, Counter[bytes]] = defaultdict(Counter)
        self._with_line_b: set[ChannelState] = set()

    def carried(self, seen: LineCarried) -> None:
        is_line_b = bool(seen.at.origin.line)
        if is_line_b:
            self._with_line_b.add(seen.channel)
        self._balances[seen.channel][seen.at.data] += -1 if is_line_b else 1

    def ending(self, seen: WatchEnding) -> None:
        datagrams = self._balances.pop(seen.channel, Counter())
        if seen.channel not in self._with_line_b:
            return
        self._with_line_b.remove(seen.channel)
        self.check.tested()
        balances = _by_frame(datagrams)
        if odd := [raw for raw, balance in balances.items() if balance]:
            found = f"{mention_frame(decode(odd[0]))} on line {'A' if balances[odd[0]] > 0 else 'B'} only"
            self.check.fail(seen, "Lines A and B differ.", "the same frames", found, count=len(odd))


def _by_frame(datagrams: Counter[bytes]) -> Counter[bytes]:
    """Turn the balances of datagrams into those of their frames, since each line may pack them in its own way."""
    frames: Counter[bytes] = Counter()
    for data, balance in datagrams.items():
        if not balance:
            continue
        well_formed, _ = decode_message(data)
        for frame in islice(split_frames(data), len(well_formed)):
            frames[frame] += balance
    return frames


@rule("SF-TRANSPORT-6")
def token_is_protected(check: Check, seen: RequestsRead) -> None:
    for frame in seen.frames:
        if isinstance(frame, Subscribe) and frame.token and seen.in_clear is not None:
            check.tested("subscriber")
            if seen.in_clear:
                summary = "The subscriber sent a token in the clear."
                check.fail(seen, summary, "TLS or loopback", "neither", name=frame.name, party="subscriber")
