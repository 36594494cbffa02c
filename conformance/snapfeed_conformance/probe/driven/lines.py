"""SF-TRANSPORT-4 on real sockets: lines A and B carry the same frames.

In virtual time the two lines must come out even. A real line may lag, and a real publisher may be stopped between
the two copies of a frame. So a line lacks a frame only when it has carried a later one, or has had all the time that a
network may take.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from snapfeed.codec import decode, decode_message
from snapfeed.codec.headers import split_frames
from snapfeed_conformance.report import Finding
from snapfeed_conformance.suite.publisher.findings import finding
from snapfeed_conformance.suite.transcript import Entry, Transcript
from snapfeed_conformance.summaries import mention_frame
from snapfeed_spec.constants import MAX_NETWORK_DELAY_MS

REQUIREMENT = "SF-TRANSPORT-4"
_LINE_NAMES = "AB"


class _Line:
    """What one line carried in one epoch. A frame that is sent again is known by how often it has come."""

    def __init__(self) -> None:
        self.arrivals: dict[tuple[bytes, int], Entry] = {}
        self._counts: Counter[bytes] = Counter()

    def add(self, frame: bytes, entry: Entry) -> None:
        self._counts[frame] += 1
        self.arrivals[frame, self._counts[frame]] = entry


def line_findings(transcript: Transcript, exercised: set[str]) -> list[Finding]:
    """Return the first difference between two lines. Where datagrams may have been lost, a difference shows nothing."""
    if transcript.lossy:
        return []
    for line_a, line_b in _pairs_of_lines(transcript):
        for own, other in ((line_a, line_b), (line_b, line_a)):
            for (frame, count), entry in _due_on_both(own, other, transcript.allowance_ms or 0):
                exercised.add(REQUIREMENT)
                if (frame, count) not in other.arrivals:
                    found = f"{mention_frame(decode(frame))} on line {_LINE_NAMES[entry.line]} only"
                    return [finding(entry, REQUIREMENT, "Lines A and B differ.", "the same frames", found)]
    return []


def _pairs_of_lines(transcript: Transcript) -> list[tuple[_Line, _Line]]:
    """Return a pair for each epoch of each channel that has two lines."""
    channels = {entry.channel for entry in transcript.entries if entry.op == "open" and entry.step.mode == "lines"}
    pairs: defaultdict[tuple[int, int], tuple[_Line, _Line]] = defaultdict(lambda: (_Line(), _Line()))
    split = cache(_split)  # nearly every datagram comes twice
    for entry in transcript.entries:
        if entry.op == "send" and entry.channel in channels:
            for epoch, frame in split(entry.data):
                pairs[entry.channel, epoch][entry.line].add(frame, entry)
    return list(pairs.values())


def _split(datagram: bytes) -> list[tuple[int, bytes]]:
    """Return the epoch and the bytes of each frame, since each line may pack them in its own way."""
    frames, _ = decode_message(datagram, "publisher")
    return [(frame.epoch, data) for frame, data in zip(frames, split_frames(datagram), strict=False)]


def _due_on_both(own: _Line, other: _Line, allowance_ms: int) -> Iterator[tuple[tuple[bytes, int], Entry]]:
    """Yield the arrivals on one line whose copies the other can no longer be late with."""
    last = max((entry.now for entry in own.arrivals.values()), default=0)
    last_copied = max((entry.now for key, entry in own.arrivals.items() if key in other.arrivals), default=0)
    due_until = max(last_copied, last - MAX_NETWORK_DELAY_MS) - allowance_ms
    return ((key, entry) for key, entry in own.arrivals.items() if entry.now < due_until)
